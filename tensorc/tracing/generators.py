"""Notices a draw from one of the host's random generators, which a trace would repeat at every call."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import TraceError
from ..tensor import context

_NUMPYS = ("Generator", "RandomState", "BitGenerator")


def is_generator(x: Any) -> bool:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    kinds = [getattr(numpy, name, random.Random) for name in _NUMPYS] + [getattr(torch, "Generator", random.Random)]
    return issubclass(type(x), (random.Random, *kinds))


def _state(generator: Any) -> object:
    if isinstance(generator, random.Random):  # the system's has no state, so to reach it counts as a draw
        return object() if isinstance(generator, random.SystemRandom) else generator.getstate()
    if hasattr(generator, "initial_seed"):
        return generator.get_state().numpy().tobytes()
    return pickle.dumps(generator)


def _rewind(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        if not isinstance(generator, random.SystemRandom):
            generator.setstate(state)
    elif hasattr(generator, "initial_seed"):
        generator.set_state(generator.get_state().new_tensor(list(state)))
    elif hasattr(generator, "set_state"):
        generator.set_state(pickle.loads(state).get_state(legacy=False))
    else:
        bits, earlier = (getattr(x, "bit_generator", x) for x in (generator, pickle.loads(state)))
        bits.__setstate__(earlier.__getstate__())


def _shared_generators() -> dict[str, Any]:
    found = {"random": random.random.__self__}  # type: ignore[attr-defined]
    if (numpy := sys.modules.get("numpy.random")) and hasattr(numpy, "random"):
        found["numpy.random"] = numpy.random.__self__
    if hasattr(torch := sys.modules.get("torch"), "default_generator"):
        found["torch's generator"] = getattr(torch, "default_generator", None)
    return found


def _error(name: str, source: str) -> TraceError:
    file, line = context.user_line()
    return TraceError(
        f"{file}:{line}: {name} draws from {source}, a generator on the host. It is traced once, so every run would "
        "repeat those numbers. Draw outside and pass them in, or use tc.random with a key"
    )


@functools.cache
def _watch_seeding() -> None:
    """NumPy seeds a new generator from the system through this one function."""
    from numpy.random import bit_generator

    original = getattr(bit_generator, "randbits")  # noqa: B009 - its stubs lack it

    def randbits(count: int) -> Any:
        if _watching.name:
            raise _error(_watching.name, "numpy.random without a seed")
        return original(count)

    setattr(bit_generator, "randbits", randbits)  # noqa: B010


class _Watching(threading.local):
    name = ""


_watching = _Watching()


@contextlib.contextmanager
def no_draws(name: str, generators: Mapping[str, Any], names_random: bool, is_kept: bool = True) -> Iterator[None]:
    """The modules' own generators are watched too, if the code names them or its trace `is_kept` and so worth that.

    A draw that another thread may have made is blamed on the function only if it names one. Draws are undone, since
    a loop that cannot be captured is then run from its start.
    """
    if names_random or "numpy.random" in sys.modules:
        _watch_seeding()
    shared = _shared_generators() if names_random or (is_kept and threading.active_count() == 1) else {}
    before = [(label, x, _state(x)) for label, x in {**generators, **shared}.items()]
    outer, _watching.name = _watching.name, name
    try:
        yield
    finally:
        _watching.name = ""  # unpickling seeds a generator from the system
        drawn = [(label, generator, state) for label, generator, state in before if _state(generator) != state]
        for _, generator, state in drawn:
            _rewind(generator, state)
        _watching.name = outer
    if drawn:
        raise _error(name, drawn[0][0])
