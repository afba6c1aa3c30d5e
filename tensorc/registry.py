"""The plug-in interfaces, and the tables of what is registered. Built-ins come in through the same calls."""

from __future__ import annotations

import math
import pkgutil
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import plugins
from .errors import DeviceError
from .ir.graph import Graph
from .ir.launch import Launch
from .ir.nest import Kernel
from .ir.partition import Partition
from .ir.target import Target

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from .runtime.device import Device


PHASES: dict[str, type] = {
    "canonicalise": Graph,
    "program": Graph,
    "optimise": Graph,
    "decompose": Graph,
    "fuse": Partition,
    "schedule": Kernel,
    "schedule_in_loop": Kernel,
    "schedule_sort": Kernel,
}
"""In the order that they run, with the subject of each."""
_USUAL_PHASES = ("program", "fuse", "schedule", "schedule_in_loop")


@dataclass(frozen=True)
class Suggestion:
    """A change that a suggester proposes. Without a `rewrite` it only records why there is nothing to propose."""

    description: str
    rewrite: Callable[[], Any] | None = None
    """Returns the changed subject, of the same type. It is called only if the suggestion is considered."""
    speedup: float = 1.0
    """For a schedule: how many times as fast it runs as the cost model thinks. The model's time is divided by it."""

    def __post_init__(self) -> None:
        if not isinstance(self.description, str) or not (self.rewrite is None or callable(self.rewrite)):
            raise TypeError("a Suggestion takes a description, and a function that returns the changed subject")
        if not 0 < self.speedup < math.inf:
            raise ValueError(f"a Suggestion's speedup is a positive, finite number, not {self.speedup!r}")


class Suggester(ABC):
    """A pass. Subclass it, give it a `name`, and register an instance.

    A suggestion for a `Graph` is always taken, and the graph passes run until none has more to say; `tc.map_graph`
    changes one with tensor code. Suggestions for a `Kernel` compete under the cost model, with each other and with
    leaving it as it is.
    """

    name: str
    subjects: tuple[type, ...] = (Graph, Kernel)
    """The types that `suggest` is called with, unless it declares a `phase`."""
    phase: str | tuple[str, ...] | None = None
    """When it runs: one or several of "canonicalise", "program", "optimise", "decompose", "fuse", "schedule",
    "schedule_in_loop" and "schedule_sort". With None it sees the program as it was written, and every kernel."""
    order: float = 1000
    """Its place in a phase, lowest first. Equals run as they were registered."""
    once: bool = False
    """It leaves alone what it builds: `tc.map_graph` does not visit that, and once taken it is not asked again."""
    trusted: bool = False
    """It reads no tensor, and what it returns is verified only under `verify=True`. No subclass inherits this."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "trusted" not in vars(cls):
            cls.trusted = False

    @abstractmethod
    def suggest(self, subject: Any, target: Target) -> Iterable[Suggestion]:
        """Yield a suggestion for each change to `subject` that is worth considering on `target`."""

    def neighbours(self, kernel: Kernel, target: Target) -> Iterable[dict[str, Any]]:
        """For tuning: changes to the fields of a kernel's schedule that are worth timing. Illegal ones are dropped."""
        return ()


class Renderer(ABC):
    """A language to print kernels in, and the devices that run it."""

    @abstractmethod
    def target(self, name: str) -> Target:
        """The target called `name`, such as "cuda:sm_90", without touching a device. `ValueError` if unknown."""

    @abstractmethod
    def render(self, kernel: Kernel, target: Target) -> Launch:
        """The source of a scheduled kernel, and how to launch it."""

    @abstractmethod
    def device_count(self) -> int:
        """How many devices there are. With none, raise a `DeviceError` that says what to install."""

    @abstractmethod
    def open(self, number: int) -> Device:
        """Start a device. It is called once for each."""


_suggesters: dict[str, Suggester] = {}
_renderers: dict[str, Renderer | str | EntryPoint] = {}
device_kinds: dict[str, str] = {}
"""The renderer behind each kind of device."""
version = 0
"""Changes whenever plans made so far may be out of date."""
_discovered: set[str] = set()
_discovering = threading.RLock()


def _changed() -> None:
    global version
    version += 1


def register_suggester(suggester: Suggester) -> Suggester:
    """Use `suggester` in every plan from now on, in the place of any other with its name."""
    require_suggester(suggester)
    _suggesters[suggester.name] = suggester
    _changed()
    return suggester


def require_suggester(suggester: Any) -> None:
    if not isinstance(suggester, Suggester):
        raise TypeError(f"a pass is a tc.rewrite(...) or an instance of a tc.Suggester subclass, not {suggester!r}")
    if not isinstance(getattr(suggester, "name", None), str):
        raise TypeError(f"{type(suggester).__name__} needs a `name`, as text")
    subjects = suggester.subjects
    if not isinstance(subjects, (tuple, list)) or not all(isinstance(each, type) for each in subjects):
        raise TypeError(f"the `subjects` of {suggester.name!r} are a tuple such as (tc.Kernel,), not {subjects!r}")
    if not isinstance(suggester.order, (int, float)) or math.isnan(suggester.order):
        raise TypeError(f"the `order` of {suggester.name!r} is a number, not {suggester.order!r}")
    for phase in phases_of(suggester):
        if not isinstance(phase, str) or phase not in PHASES:
            raise ValueError(f"{suggester.name!r} has the unknown phase {phase!r}; the phases are {', '.join(PHASES)}")
        if subjects is not Suggester.subjects and PHASES[phase] not in subjects:
            raise ValueError(
                f"the phase {phase!r} of {suggester.name!r} works on a tc.{PHASES[phase].__name__}, "
                "which is not among its `subjects`"
            )


def phases_of(suggester: Suggester) -> Sequence[str]:
    phase = suggester.phase
    if phase is None:
        return [each for each in _USUAL_PHASES if PHASES[each] in suggester.subjects]
    return phase if isinstance(phase, (tuple, list)) else (phase,)


def name_of(suggester: str | Suggester) -> str:
    return suggester.name if isinstance(suggester, Suggester) else suggester


def unregister_suggester(name: str | Suggester) -> None:
    """Do without a pass, a built-in one too, in every plan from now on."""
    require_known([name_of(name)])
    del _suggesters[name_of(name)]
    _changed()


def require_known(names: Iterable[Any], added: Iterable[Suggester] = ()) -> None:
    known = list(_by_name(added))
    for name in names:
        if name not in known:
            raise ValueError(f"no suggester is called {name!r}; there are {', '.join(map(repr, known))}")


def suggesters(phase: str, disabled: frozenset[str], added: Iterable[Suggester] = ()) -> list[Suggester]:
    """The passes of a phase by their `order`. Among equals, those that are registered come before those `added`."""
    found = [each for name, each in _by_name(added).items() if phase in phases_of(each) and name not in disabled]
    return sorted(found, key=lambda each: each.order)


def _by_name(added: Iterable[Suggester]) -> dict[str, Suggester]:
    _discover(plugins.SUGGESTERS, _add_suggester)
    return _suggesters | {each.name: each for each in added}


def _discover(group: str, add: Callable[[EntryPoint], None]) -> None:
    """Take in a group's entry points, once."""
    with _discovering:
        if group not in _discovered:
            _discovered.add(group)
            for entry in plugins.offered(group):
                add(entry)


def _add_suggester(entry: EntryPoint) -> None:
    try:
        suggester = plugins.load(entry, Suggester, require_suggester)  # type: ignore[type-abstract]
    except ImportError as error:
        warnings.warn(f"{error}. tensorc goes on without it.", RuntimeWarning, stacklevel=1)
    else:
        _suggesters.setdefault(suggester.name, suggester)
        _changed()  # loading it may have planned something


def _add_renderer(entry: EntryPoint) -> None:
    if _renderers.setdefault(entry.name, entry) is entry:
        device_kinds.setdefault(entry.name, entry.name)


def discover_renderers() -> None:
    """Name each installed package's renderer as a target and a kind of device. It is loaded on first use."""
    _discover(plugins.RENDERERS, _add_renderer)


def register_renderer(name: str, renderer: Renderer | str, *, device: str | None = None) -> None:
    """Add the target `name`, and a kind of `device` that runs it. A "module:attribute" string loads on first use."""
    if not isinstance(renderer, (Renderer, str)):
        raise TypeError(f'a renderer is an instance of a Renderer subclass, or "module:attribute", not {renderer!r}')
    for word in (name, name if device is None else device):
        if not isinstance(word, str) or not word or ":" in word:
            raise ValueError(f"a target or a kind of device is named by text without a colon, not by {word!r}")
    _renderers[name] = renderer
    if device is not None:
        device_kinds[device] = name
    _changed()


def renderer(name: str) -> Renderer:
    if name not in _renderers:
        discover_renderers()
    if name not in _renderers:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(_renderers)}")
    found = _renderers[name]
    loaded: Renderer = _from_module(name, found) if isinstance(found, str) else _from_package(found)
    _renderers[name] = loaded
    return loaded


def _from_module(name: str, path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise DeviceError(f"the renderer {name!r} ({path}) cannot be loaded: {error}") from error


def _from_package(found: Any) -> Any:
    if getattr(found, "group", None) != plugins.RENDERERS:
        return found
    try:
        return plugins.load(found, Renderer)  # type: ignore[type-abstract]
    except ImportError as error:
        raise DeviceError(str(error)) from error


def target(name: str) -> Target:
    return renderer(name.partition(":")[0]).target(name)
