"""What a wrapped function reads from outside itself. Its derivatives run it again, and must find that as it was."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import torch

import tensorc as tc

from ..tracing.environment import Environment
from ..tracing.reach import Namespace
from ..tracing.state import Slot
from .running import PYTORCH


class Snapshot(Environment):
    """It copies no torch tensor, and of a module it takes only the parts that the function names."""

    def __init__(self, name: str, roots: list[Any]) -> None:
        self._name, self._roots, self._versions = name, roots, list[tuple[Any, int]]()
        super().__init__(roots)
        self.logs.clear()  # nothing reads them
        self._holds = self.guard() or (lambda: True)

    def renewed(self) -> Snapshot:
        is_current = self._holds() and all(x._version == version for x, version in self._versions)
        return self if is_current else Snapshot(self._name, self._roots)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """In the block, variables, attributes and items have their old values. Overwritten elements are gone."""
        is_as_it_was = self._holds()
        written = [x for x, version in self._versions if x._version != version]
        if not is_as_it_was:
            written += [x for x, version in self.tensors if (x._cell.base or x._cell).version != version]
            written += [memory.array for memory in self.memories if not memory.is_unchanged()]
        if written:
            raise tc.TraceError(
                f"wrap: the derivative of {self._name} needs {self.label_of(written[0]) or 'an array'}, which has "
                "been written in place since the call. Pass it as an argument"
            )
        if is_as_it_was:
            yield
            return
        changes = self.changes()
        self.restore()
        try:
            yield
        finally:
            self.restore()
            for change in changes:
                change.edit.apply(change.holder, change.values)

    def _enter_array(self, x: Any) -> None:
        if not torch.is_tensor(x):
            super()._enter_array(x)
        elif not x.is_inference():
            self._versions.append((x, x._version))

    def _enter_function(self, function: types.FunctionType, label: str) -> None:
        if not function.__code__.co_filename.startswith(PYTORCH):
            super()._enter_function(function, label)

    def _enter_names(self, space: Namespace) -> None:
        super()._enter_names(space)
        if isinstance(module := space.holder, torch.nn.Module):
            for table in (module._parameters, module._buffers, module._modules):
                for name in [name for name in table if self.may_read(name) or name.isdigit()]:
                    self._follow(Slot(table, name, f"{space.label}.{name}"), table[name])
