"""The plug-in interfaces, and the tables of what is registered. Built-ins come in through the same calls."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .ir.graph import Graph
from .ir.kernel import Kernel
from .ir.launch import Launch
from .ir.target import Target

if TYPE_CHECKING:
    from .runtime.device import Device


@dataclass(frozen=True)
class Suggestion:
    """A change that a suggester proposes. Without a `rewrite` it only records why there is nothing to propose."""

    description: str
    rewrite: Callable[[], Any] | None = None
    """Returns the changed subject, of the same type. It is called only if the suggestion is considered."""


class Suggester(ABC):
    """A pass. Subclass it, give it a `name`, and register an instance.

    A suggestion for a `Graph` or a `Partition` is always taken, and the graph passes run until none has more to
    say. Suggestions for a `Kernel` compete under the cost model, with each other and with leaving it as it is.
    """

    name: str
    subjects: tuple[type, ...] = (Graph, Kernel)
    """The types that `suggest` is called with."""

    @abstractmethod
    def suggest(self, subject: Any, target: Target) -> Iterable[Suggestion]: ...


class Renderer(ABC):
    """A language to print kernels in, and the devices that run it."""

    @abstractmethod
    def target(self, name: str) -> Target:
        """The target called `name`, such as "cuda:sm_90", without touching a device. `ValueError` if unknown."""

    @abstractmethod
    def render(self, kernel: Kernel, target: Target) -> Launch: ...

    @abstractmethod
    def device_count(self) -> int:
        """How many devices there are. With none, raise a `DeviceError` that says what to install."""

    @abstractmethod
    def open(self, number: int) -> Device:
        """Start a device. It is called once for each."""


_suggesters: dict[str, Suggester] = {}
_renderers: dict[str, Renderer | str] = {}
device_kinds: dict[str, str] = {}
"""The renderer behind each kind of device."""
version = 0
"""Changes whenever plans made so far may be out of date."""


def _changed() -> None:
    global version
    version += 1


def register_suggester(suggester: Suggester) -> Suggester:
    """Use `suggester` in every plan from now on, in the place of any other with its name."""
    if not isinstance(suggester, Suggester):
        raise TypeError(f"register_suggester takes an instance of a tc.Suggester subclass, not {suggester!r}")
    if not isinstance(getattr(suggester, "name", None), str):
        raise TypeError(f"{type(suggester).__name__} needs a `name`, as text")
    _suggesters[suggester.name] = suggester
    _changed()
    return suggester


def unregister_suggester(name: str) -> None:
    """Do without a pass, a built-in one too, in every plan from now on."""
    _require_known([name])
    del _suggesters[name]
    _changed()


def _require_known(names: Iterable[str]) -> None:
    for name in sorted(set(names) - set(_suggesters)):
        raise ValueError(f"no suggester is called {name!r}; there are {', '.join(map(repr, _suggesters))}")


def suggesters(subject: type, disabled: frozenset[str]) -> list[Suggester]:
    """The passes for this type of subject, in the order that they were registered."""
    _require_known(disabled)
    return [each for name, each in list(_suggesters.items()) if subject in each.subjects and name not in disabled]


def register_renderer(name: str, renderer: Renderer | str, *, device: str | None = None) -> None:
    """Add the target `name`, and a kind of `device` that runs it. A "module:attribute" string loads on first use."""
    _renderers[name] = renderer
    if device is not None:
        device_kinds[device] = name
    _changed()


def renderer(name: str) -> Renderer:
    if name not in _renderers:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(_renderers)}")
    found = _renderers[name]
    loaded: Renderer = pkgutil.resolve_name(found) if isinstance(found, str) else found
    _renderers[name] = loaded
    return loaded


def target(name: str) -> Target:
    return renderer(name.partition(":")[0]).target(name)
