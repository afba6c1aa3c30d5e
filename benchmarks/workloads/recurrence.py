"""The recurrence h = a h + b along each row, from h = 0. Each function takes the library's namespace first."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def with_gates(a: NDArray[Any], b: NDArray[Any]) -> list[NDArray[Any]]:
    """Gains between 0.9 and 1, so that h stays in range and yet remembers many steps."""
    return [0.95 + 0.05 * np.tanh(a), b]


def compose(earlier: Any, later: Any) -> Any:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def in_tensorc(tc: Any, a: Any, b: Any) -> Any:
    return tc.associative_scan(compose, (a, b))[1]


def in_numpy(np: Any, a: Any, b: Any) -> Any:
    h = b.copy()
    for i in range(1, h.shape[1]):
        h[:, i] += a[:, i] * h[:, i - 1]
    return h


def in_jax(jnp: Any, a: Any, b: Any) -> Any:
    import jax

    return jax.lax.associative_scan(compose, (a, b), axis=1)[1]
