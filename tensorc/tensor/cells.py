"""What a tensor holds now. The graph never changes, so a write gives a cell another node.

A view's cell has a `base` and a `window` on it. Its node is only a cache, which a write to the base drops.
"""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..errors import TensorcError
from ..ir import graph, updates
from ..ir.dtypes import DType
from ..ir.graph import Node
from ..ir.index import Shape
from ..ir.locks import lasting_lock
from ..runtime.device import Buffer, Device
from ..runtime.donation import duplicate, sole_hold
from ..runtime.eager import kernels
from . import context, windows
from .hot_loops import Heat, HotLoop, may_run_eagerly
from .sharing import SharedMemory
from .windows import Window

_LONG_CHAIN = 256

in_place = lasting_lock()
"""Held while cells have no node because their memory is being written over."""


class LiveCells:
    """Cells, for as long as something else holds them."""

    __slots__ = ("_limit", "_references")

    def __init__(self) -> None:
        self._references: list[weakref.ref[Cell]] = []
        self._limit = 64

    def add(self, cell: Cell) -> None:
        self._references.append(weakref.ref(cell))
        if len(self._references) > self._limit:
            self._references = [weakref.ref(x) for x in self.take()]
            self._limit = 64 + 2 * len(self._references)

    def peek(self) -> list[Cell]:
        return list(dict.fromkeys(filter(None, map(operator.call, self._references))))

    def take(self) -> list[Cell]:
        cells, self._references = self.peek(), []
        return cells


class _Recent(threading.local):
    def __init__(self) -> None:
        self.cells = LiveCells()


recent = _Recent()
"""The cells that this thread has given a lazy node since it last computed something."""


class _OnFirstUse:
    """The node of a cell that was made from a buffer. A result that only goes into the next jitted call needs none."""

    def __get__(self, cell: Cell, kind: type | None = None) -> Node | None:
        with in_place:
            if cell.result is not None:
                cell.node, cell.result = graph.input_(cell.result, cell.shape, cell.dtype), None
            return cell.node


class Cell:
    node: Node | None = _OnFirstUse()  # type: ignore[assignment]
    result: Buffer | None = None
    """Its buffer, until it has a node."""
    base: Cell | None = None
    window: Window | None = None
    shared: SharedMemory | None = None
    """Its memory, if another library has that too. It then has a node only while a trace writes to it."""
    version = 0
    """Counts the writes."""
    is_array = False
    """It is 0-d, and yet stands for an array, which `+=` changes, and not for one of NumPy's scalars."""
    owner: weakref.ref[Any] | None = None
    """The tensor that it was made for. Once views hold it too, only this tells whether the program wants all of it."""
    described: object = None
    """Keeps alive what `__cuda_array_interface__` last gave the address of."""
    loop: HotLoop | None = None
    """The hot loop that it is a part of."""
    heat: Heat | None = None
    """How it has been indexed, until then."""
    _views: LiveCells | None = None

    def __init__(self, node: Node, device: Device) -> None:
        self.node = node
        self.device = device
        self.shape = node.shape
        self.dtype = node.dtype
        self.serial = graph.next_serial()
        if node.args:
            recent.cells.add(self)
        elif type(node.attr) is Buffer:
            self.loop = node.attr.loop

    @classmethod
    def over(cls, buffer: Buffer, shape: Shape, dtype: DType, device: Device) -> Cell:
        cell = object.__new__(cls)
        cell.result, cell.device, cell.shape = buffer, device, shape
        cell.dtype, cell.serial = dtype, graph.next_serial()
        return cell

    @property
    def layout(self) -> Window:
        return self.window or windows.whole(self.shape, self.dtype)

    @property
    def is_held(self) -> bool:
        """Whether the program can ask for all of it again."""
        return self.owner is None or self.version > 0 or self.owner() is not None

    @property
    def buffer(self) -> Buffer | None:
        """Its elements, if they lie in memory."""
        if (result := self.result) is not None:
            return result
        if (node := self.node) is not None:
            return node.attr if type(node.attr) is Buffer else None
        base = self.base or self
        covers = base.node is None and self.layout.covers(base.shape, base.dtype)
        return base.shared.buffer if covers and base.shared else None

    def current(self) -> Node:
        """The node for the elements that it has now, whatever is written later."""
        if self.node is not None:
            return self.node
        base = self.base or self
        if base.loop is not None and (part := self._copied_part(base)) is not None:
            return part
        if (shared := base.still_shared()) is not None:
            return shared.snapshot(self.layout)
        with in_place:
            node = base.node
        if node is None:
            raise TensorcError("this tensor's elements were lost when an error stopped a write to its memory")
        if self.window is not None:
            trace = context.tracing.get()
            node = trace.read(self.window, node) if trace else self.window.read(node)
            self._cache(node)
        return node

    def _copied_part(self, base: Cell) -> Node | None:
        """A hot loop's view enters a graph as a copy, so that no plan depends on its place, and none holds its base."""
        window, whole = self.window, base.buffer
        if window is None or whole is None or window.shifts or window.dtype is not base.dtype:
            return None
        if window.size >= math.prod(base.shape) or not may_run_eagerly():
            return None
        part = kernels.copy(self.device.name, self.dtype.name).map(self.shape, [(whole, window.offset, window.strides)])
        part.faults, part.loop = whole.faults, base.loop
        node = graph.input_(part, self.shape, self.dtype)
        if base.shared is None:
            self._cache(node)
        return node

    def still_shared(self) -> SharedMemory | None:
        """Its memory, if that has its elements and another library may still write to it."""
        if self.shared is None:
            return None
        if self.node is None and self.shared.has_ended:
            self.node, self.shared = self.shared.reclaimed(), None
        return self.shared if self.node is None else None

    def view(self, window: Window, derive: Callable[[Node], Node]) -> Cell:
        """The cell for a window on the same elements, whose node `derive` makes from this one's."""
        base = self.base or self
        if (base.loop and may_run_eagerly()) or (base.node is None and base.still_shared() is not None):
            return base.bare_view(window)
        view = Cell(derive(self.current()), self.device)
        view.base, view.window = base, window
        base._notify(view)
        return view

    def bare_view(self, window: Window) -> Cell:
        """The same for a cell that is no view. Its node is made when it is needed."""
        view = object.__new__(Cell)
        view.device, view.shape, view.dtype = self.device, window.shape, window.dtype
        view.base, view.window, view.loop = self, window, self.loop
        view.node, view.serial = None, graph.next_serial()
        return view

    def _cache(self, node: Node) -> None:
        assert self.base is not None
        self.node = node
        self.base._notify(self)
        recent.cells.add(self)

    def _notify(self, view: Cell) -> None:
        if self._views is None:
            self._views = LiveCells()
        self._views.add(view)

    def drop_views(self) -> None:
        if (views := self._views) is not None:
            self._views = None
            for view in views.take():
                view.node = None

    def require_writable(self) -> None:
        if self.window is not None and not self.window.writeable:
            raise ValueError("this tensor is a read-only view, as NumPy's broadcasts and diagonals are; copy it first")
        if (shared := (self.base or self).shared) is not None and shared.is_read_only:
            raise ValueError("this tensor borrows memory that is read-only; copy it first")

    def write(self, value: Node, window: Window | None = None) -> None:
        """Give it, or a window that was made from its layout, the elements of `value`."""
        base, region = self.base or self, window or self.window
        self.require_writable()
        trace, shared = context.tracing.get(), base.still_shared()
        if trace is None and region is not None and base._is_written_in_a_loop(region):
            region = region.with_offset_as_data()
        if trace is not None:
            trace.before_write(base)
        elif shared is not None:
            shared.write(region or base.layout, value)
            base.version += 1
            return
        written = trace.written if trace else Window.written
        node = value if region is None else written(region, base.current(), value)
        node.origin = node.origin or context.user_line()
        base.replace(node)
        if window is None and self.base is not None:
            self._cache(value)
        if trace is not None:
            trace.after_write(base)

    def write_result(self, buffer: Buffer) -> None:
        """Give it the elements in a buffer. If they only go into the next jitted call, they never get a node."""
        if self.base is not None or self.shared is not None or context.tracing.get() is not None:
            return self.write(graph.input_(buffer, self.shape, self.dtype))
        with in_place:
            self.result = buffer
            vars(self).pop("node", None)
        self.version += 1
        return self.drop_views()

    def _is_written_in_a_loop(self, region: Window) -> bool:
        """Whether this is likely one of many small writes, which share their plans if their places are data."""
        if not 0 < 8 * region.size <= math.prod(self.shape):
            return False
        if self.node is None or self.node.depth > _LONG_CHAIN:
            return True
        return self.node.size >= updates.LEAST_SIZE and updates.beneath_small_writes(self.node).kind == "input"

    def replace(self, node: Node | None) -> None:
        """Other elements for a cell that is no view."""
        self.node, self.result = node, None
        self.version += 1
        self.drop_views()
        recent.cells.add(self)

    def restate(self, node: Node | None) -> None:
        """Another node for the same elements."""
        self.drop_views()
        if self.base is None or node is None:
            self.node, self.result = node, None
        elif self.base.shared is None:
            self._cache(node)

    def store(self, buffer: Buffer) -> None:
        """The same elements, now in memory."""
        base = self.base or self
        if base.shared is not None and base.node is None:
            return
        self.loop = buffer.loop = self.loop or buffer.loop
        if base.buffer is None and (self is base or self.layout.covers(base.shape, base.dtype)):
            with in_place:
                base.result = buffer
                vars(base).pop("node", None)
            if base._views is not None:
                base._drop_lazy_views()
        if self is not base:
            self._cache(graph.input_(buffer, self.shape, self.dtype))

    def _drop_lazy_views(self) -> None:
        for view in self._views.take() if self._views else ():
            if view.buffer is None:
                view.node = None
            else:
                self._notify(view)

    def take_sole_hold(self) -> bool:
        """Whether a write to the memory of this stored cell, which is no view, would change no other tensor."""
        self.drop_views()
        with in_place:
            table, self.node = [self.current().attr], None
            try:
                return sole_hold(table, 0)
            finally:
                self.node = graph.input_(table[0], self.shape, self.dtype)

    def take_sole_result(self) -> Buffer | None:
        """The same for a cell that has no node yet, and so no reader or view. It gives the buffer, if it could."""
        with in_place:
            if self.result is None:
                return None
            table, self.result = [self.result], None
            try:
                is_sole = sole_hold(table, 0)
            finally:
                self.result = table[0]
            return self.result if is_sole else None

    def move_to_copy(self) -> None:
        self.restate(graph.input_(duplicate(self.current().attr), self.shape, self.dtype))

    def detach_if_alone(self) -> None:
        """Make a view that is the only holder of its base a tensor of its own."""
        if self.base is not None and self.base.shared is None and self.layout.writeable:
            node, base = self.current(), weakref.ref(self.base)
            self.base = None
            self.base = base()
            if self.base is None:
                self.node, self.window, self.is_array = node, None, True

    def share(self, memory: SharedMemory) -> None:
        self.shared = memory
        self.replace(None)
