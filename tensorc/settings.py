"""Settings that hold for a `with` block, in the current thread or task alone."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from . import registry
from .ir.graph import Graph
from .ir.nest import Kernel
from .ir.target import DeviceCapabilities
from .scoped import scoped

_CHOICES = {"math": ("exact", "fast"), "search": ("greedy", "beam")}
_BY_THE_BATCH = frozenset(("contraction", "tensor_core"))
"""The passes that choose a product's arithmetic by the number of its rows."""


@dataclasses.dataclass(frozen=True)
class Options:
    device: Any = None
    """Where new tensors go: a name or a device. None means `TENSORC_DEVICE`, and failing that "cpu"."""
    math: str = "exact"
    """Under "fast", the expressions built in the block may fuse multiplies with adds and use rougher functions."""
    search: str = "greedy"
    disable: frozenset[str] = frozenset()
    """Suggesters that plans made in the block do without."""
    verify: bool = False
    """Check the program after every pass, those that are `trusted` too."""
    suggesters: tuple[registry.Suggester, ...] = dataclasses.field(default=(), hash=False)
    """Passes that plans made in the block use, besides those that are registered."""
    cost_model: Callable[[Kernel, DeviceCapabilities], float] | None = dataclasses.field(default=None, hash=False)
    """Gives the seconds of a scheduled kernel, in the place of `tc.roofline`."""
    tune: bool = False
    """Time each kernel's finalists when it first runs, and remember the fastest on disk."""
    batch_invariant: bool = False
    """In what is computed in the block, a row has the same bits in a batch of any size, and at any place in it."""

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """Every call looks its plan up by it."""
        return hash(tuple(getattr(self, x.name) for x in dataclasses.fields(self) if x.hash is not False))

    def passes(self, phase: str) -> list[registry.Suggester]:
        if phase not in self._passes or self._passes[phase][0] != registry.version:
            disabled = self.disable.union(self.ruled_out)
            self._passes[phase] = registry.version, registry.suggesters(phase, disabled, self.suggesters)
        return self._passes[phase][1]

    @property
    def ruled_out(self) -> list[str]:
        """The passes that are not disabled by name, and yet do not run."""
        return sorted(_BY_THE_BATCH - self.disable) if self.batch_invariant else []

    def rewrites(self) -> list[registry.Suggester]:
        """The user's graph passes. They may change a program's values, so nothing runs without a plan."""
        if "" not in self._passes or self._passes[""][0] != registry.version:
            phases = [phase for phase, subject in registry.PHASES.items() if subject is Graph]
            found = [x for phase in phases for x in self.passes(phase) if phase == "program" or not x.trusted]
            self._passes[""] = registry.version, found
        return self._passes[""][1]

    @functools.cached_property
    def _passes(self) -> dict[str, tuple[int, list[registry.Suggester]]]:
        """Those of each phase, and under "" the `rewrites`, as of a version of the registry."""
        return {}

    @functools.lru_cache(64)  # noqa: B019 - every read asks, and each block makes new options
    def for_plans(self) -> Options:
        """Without what only matters while an expression is built."""
        return dataclasses.replace(self, device=None, math="exact", verify=False)


_current: ContextVar[Options] = ContextVar("tensorc_options", default=Options())  # noqa: B039 - it is frozen
current = _current.get


@contextlib.contextmanager
def options(**settings: Any) -> Iterator[Options]:
    """Change settings for a block. Blocks nest, and an inner `disable` or `suggesters` adds to the outer one.

    >>> import tensorc as tc
    >>> with tc.options(device="reference", disable=["loop_fusion"]):
    ...     tc.ones(2).device.name
    'reference'
    """
    known = [field.name for field in dataclasses.fields(Options)]
    for name, value in settings.items():
        if name not in known:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(known)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name}={value!r} is unknown; choose from {', '.join(_CHOICES[name])}")
        if name in ("tune", "batch_invariant") and not isinstance(value, bool):
            raise TypeError(f"{name} is True or False, not {value!r}")
    _check_passes(settings)
    with _changed(**settings) as changed:
        yield changed


def without(name: str) -> contextlib.AbstractContextManager[Options]:
    """Disable a pass for a block, whether or not there is one of that name."""
    return _changed(disable=current().disable | {name})


def _changed(**settings: Any) -> contextlib.AbstractContextManager[Options]:
    return scoped(_current, dataclasses.replace(current(), **settings))


def _check_passes(settings: dict[str, Any]) -> None:
    if settings.get("cost_model") is not None and not callable(settings["cost_model"]):
        raise TypeError(f"cost_model is a function of a kernel and capabilities, not {settings['cost_model']!r}")
    if "suggesters" in settings:
        settings["suggesters"] = (*current().suggesters, *_several(settings["suggesters"]))
        for suggester in settings["suggesters"]:
            registry.require_suggester(suggester)
    if "disable" in settings:
        names = list(map(registry.name_of, _several(settings["disable"])))
        registry.require_known(names, settings.get("suggesters", current().suggesters))
        settings["disable"] = current().disable.union(names)


def _several(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
