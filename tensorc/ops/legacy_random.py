"""What to tell someone who calls `tc.random` in the style of NumPy's global generator, or asks for a name it lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Code = TypeVar("Code", bound=Callable[..., Any])

_WITH_GENERATOR = {
    "seed RandomState": "draw from that",
    "get_state set_state": "use rng.bit_generator.state",
    "rand random random_sample ranf sample": "rng.random(shape)",
    "randn": "rng.standard_normal(shape)",
    "randint integers": "rng.integers(low, high, size)",
    "random_integers": "rng.integers(low, high, size, endpoint=True)",
    "normal": "rng.normal(loc, scale, size)",
    "uniform": "rng.uniform(low, high, size)",
}
_WITH_KEY = {
    "RandomState seed PRNGKey": "key = tc.random.key(seed), and pass it to each draw",
    "uniform rand random random_sample ranf sample": "tc.random.uniform(key, shape)",
    "normal randn standard_normal": "tc.random.normal(key, shape)",
    "randint integers random_integers": "tc.random.randint(key, shape, low, high)",
    "choice": "x[tc.random.randint(key, shape, 0, len(x))]",
    "permutation shuffle": "x[tc.argsort(tc.random.bits(key, len(x), tc.uint64))]",
    "exponential standard_exponential": "-tc.log1p(-tc.random.uniform(key, shape))",
    "binomial": "tc.sum(tc.random.bernoulli(key, p, (*shape, n)), axis=-1)",
    "categorical": "tc.argmax(logits - tc.log(-tc.log(tc.random.uniform(key, logits.shape))), axis=-1)",
}


def advice(name: str) -> str:
    """Sentences that follow an error's own, if there is anything to say."""
    on_host, keyed = (
        next((instead for names, instead in table.items() if name in names.split()), None)
        for table in (_WITH_GENERATOR, _WITH_KEY)
    )
    if on_host is None and not name.startswith("_") and hasattr(np.random.Generator, name):
        on_host = f"rng.{name}(...)"
    first = f". There is no global generator: write rng = tc.random.default_rng(seed), and {on_host}" if on_host else ""
    return first + (f". For a draw on the device, which works under jit, write {keyed}" if keyed else "")


def refusing_legacy_calls(function: Code) -> Code:
    """For a function that takes a key, and has the name of one of NumPy's that takes none."""
    name = function.__name__

    @functools.wraps(function)
    def draw(*args: Any, **keywords: Any) -> Any:
        key = args[0] if args else keywords.get("key")
        if not (getattr(key, "shape", ()) and getattr(key, "dtype", None) == np.uint32):
            found = f", not {type(key).__name__}" if key is not None and not hasattr(key, "shape") else ""
            raise TypeError(f"{name} takes one key first, from tc.random.key(seed){found}{advice(name)}")
        return function(*args, **keywords)

    return draw  # type: ignore[return-value]
