"""Forward derivatives beside JAX's, and a solver on a sparse matrix beside SciPy's products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Workload

_STEPS = 200


def _energy(xp: Any, places: Any) -> Any:
    """Of particles with a soft potential between all pairs."""
    squares = xp.sum((places[:, None] - places) ** 2, axis=-1)
    return xp.sum(xp.exp(-squares) + 1 / (1 + squares))


def _hessian(transforms: Any, xp: Any, places: Any) -> Any:
    return transforms.hessian(functools.partial(_energy, xp))(places)


def _hessian_by_hand(np: Any, places: Any) -> Any:
    apart, own = places[:, None] - places, np.arange(len(places))
    squares = np.sum(apart**2, axis=-1)[..., None, None]
    slope, curvature = -np.exp(-squares) - (1 + squares) ** -2, np.exp(-squares) + 2 * (1 + squares) ** -3
    blocks = -4 * slope * np.eye(3) - 8 * curvature * apart[..., None] * apart[..., None, :]
    blocks[own, own] -= blocks.sum(axis=1)
    return blocks.transpose(0, 2, 1, 3)


def _sensitivity(transforms: Any, xp: Any, angles: Any, drags: Any) -> Any:
    """How the last angles of damped pendulums move with their drag."""

    def swing(drags: Any) -> Any:
        def step(_: Any, state: Any) -> Any:
            speeds = state[1] - 0.01 * (xp.sin(state[0]) + drags**2 * state[1])
            return state[0] + 0.01 * speeds, speeds

        return getattr(transforms, "lax", transforms).fori_loop(0, _STEPS, step, (angles, xp.zeros_like(angles)))[0]

    return transforms.jvp(swing, (drags,), (xp.ones_like(drags),))[1]


def _sensitivity_by_hand(np: Any, angles: Any, drags: Any) -> Any:
    speeds = turned = sped = np.zeros_like(angles)
    for _ in range(_STEPS):
        sped = sped - 0.01 * (np.cos(angles) * turned + drags**2 * sped + 2 * drags * speeds)
        speeds = speeds - 0.01 * (np.sin(angles) + drags**2 * speeds)
        angles, turned = angles + 0.01 * speeds, turned + 0.01 * sped
    return turned


def _beside_jax(formula: Callable[..., Any], by_hand: Callable[..., Any], shapes: Callable[..., Any]) -> Workload:
    def in_jax(jnp: Any, *inputs: Any) -> Any:
        import jax

        return formula(jax, jnp, *inputs)

    idioms = {"tensorc": lambda tc, *inputs: formula(tc, tc, *inputs), "jax": in_jax}
    return Workload(shapes, by_hand, idioms, peers=("jax.jit",), tiny=lambda count: (5,))


def _conjugate_gradients(matrix: Any, right: Any) -> Any:
    x, r, p, squares = 0 * right, right, right, right @ right
    for _ in range(_STEPS):
        product = matrix @ p
        length = squares / (p @ product)
        x, r = x + length * p, r - length * product
        before, squares = squares, r @ r
        p = r + squares / before * p
    return x


def _bind_solver(contender: Any, right: Any) -> Callable[[], Any]:
    from scipy import sparse

    line = sparse.diags([-1.0, 2.001, -1.0], [-1, 0, 1], shape=right.shape)
    solve = functools.partial(contender.compile(_conjugate_gradients), sparse.kronsum(line, line).tocsr())
    return functools.partial(solve, contender.upload(np.ravel(right)))


WORKLOADS = {
    "hessian": _beside_jax(_hessian, _hessian_by_hand, lambda count: [(count, 3)]),
    "sensitivity": _beside_jax(_sensitivity, _sensitivity_by_hand, lambda count: [(count,)] * 2),
    "conjugate_gradients": Workload(
        lambda side: [(side, side)],
        lambda xp, *inputs: _conjugate_gradients(*inputs),
        binders=dict.fromkeys(("tensorc", "numpy"), _bind_solver),
        peers=("numpy",),
        slack=1000,
        tiny=lambda side: (40,),
    ),
}
