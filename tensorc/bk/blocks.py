"""Block-tridiagonal matrices, one at a time: the diagonal blocks of the inverse, and the solution of a system.

Both eliminate one site's unknowns after another. The pivots come from the equations of two sites, as in a banded LU
factorisation, so a singular block or a singular leading part is no special case.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorc as tc

from .arithmetic import magnitude, power_of_two, rescaled, times, unit_scale
from .elimination import eliminator
from .recurrences import Tensors

_HEAD_START = 4
"""The size of reduced equations beside the next site's. So they give the pivots unless they are nearly dependent."""


def each_matrix(function: Callable[..., tc.Tensor], *operands: tuple[tc.Tensor, int]) -> tc.Tensor:
    """Map over batch axes that broadcast. Each operand comes with the number of its other axes, and is not copied."""
    rank = max(x.ndim - own for x, own in operands)
    arrays = [x[(None,) * (rank + own - x.ndim)] for x, own in operands]
    batch = tc.broadcast_shapes(*(x.shape[:rank] for x in arrays))
    for axis in reversed(range(rank)):
        function = tc.vmap(function, tuple(0 if x.shape[axis] == batch[axis] else None for x in arrays))
    return function(*(x.squeeze(tuple(i for i in range(rank) if x.shape[i] != batch[i])) for x in arrays))


class Reduced(NamedTuple):
    """The equations up to a site, combined so that no unknown before it is left.

    For 1 x 1 blocks these are the two minors, and `inv(before) @ through` is the site's block less its self-energy.
    """

    before: tc.Tensor
    """The weights of the site's own equations."""
    through: tc.Tensor
    """The coefficients of its unknowns."""
    is_regular: tc.Tensor


def _reduce(previous: Reduced, d: tc.Tensor, b: tc.Tensor, c: tc.Tensor) -> tuple[Reduced, tc.Tensor]:
    """Take in one more site. It also returns the part of `through` that the earlier ones give."""
    m = len(d)
    operations, is_regular = eliminator(tc.concat([previous.through, c.astype(d.dtype)]))
    earlier, before = operations[m:, :m] @ previous.before, operations[m:, m:]
    size = tc.maximum(magnitude(earlier), magnitude(before)).max(axis=1, keepdims=True)
    scale = _HEAD_START * unit_scale(tc.where(size == 0, 1, size))
    before, coupled = times(before, scale), times(earlier, scale) @ b
    return Reduced(before, before @ d + coupled, previous.is_regular & is_regular), coupled


def inverse_blocks(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tc.Tensor:
    """At each site, the leading equations meet those of the transpose from the far end. `z` has the work's dtype."""
    identity = tc.eye(a.shape[-1], dtype=z.dtype, device=a.device)
    shift = tc.where(identity == 1, z, 0)

    def down(previous: Reduced, site: Tensors) -> tuple[Reduced, Tensors]:
        a, b, c = site
        leading, _ = _reduce(previous, a - shift, b, c)
        return leading, (leading.before, leading.through)

    def up(previous: Reduced, site: Tensors) -> tuple[Reduced, tc.Tensor]:
        a, b, c, before, through = site
        trailing, coupled = _reduce(previous, a.T - shift, b.T, c.T)
        inverse, is_regular = eliminator(through @ trailing.before.T + before @ coupled.T)
        return trailing, _or_nan(trailing.before.T @ (inverse @ before), is_regular & trailing.is_regular)

    b, c = (tc.pad(x, ((1, 1), (0, 0), (0, 0))) for x in _balanced(b, c))
    start = Reduced(identity, identity, tc.ones((), dtype=tc.bool, device=a.device))
    last, leading = tc.scan(down, start, (a, b[:-1], c[:-1]))
    start = start._replace(is_regular=last.is_regular)
    green: tc.Tensor = tc.scan(up, start, (a, b[1:], c[1:], *leading), reverse=True)[1]
    return green


def _balanced(b: tc.Tensor, c: tc.Tensor) -> Tensors:
    """Of like size, by a similarity that leaves the diagonal blocks as they are.

    If every pivot came from `c`, the elimination would multiply transfer matrices, and lose all but their largest mode.
    """
    above, below = (rescaled([magnitude(x).max(axis=(-2, -1), keepdims=True)])[1] for x in (b, c))
    half = (below - above) // 2
    return times(b, power_of_two(half, b.dtype)), times(c, power_of_two(-half, c.dtype))


def _or_nan(x: tc.Tensor, is_regular: tc.Tensor) -> tc.Tensor:
    """As a factor, so that the gradient is NaN if it is used, and zero if not."""
    return times(x, tc.where(is_regular, 1, tc.nan).astype(x.dtype.real))


def solution(d: tc.Tensor, b: tc.Tensor, c: tc.Tensor, right: tc.Tensor) -> tc.Tensor:
    """Elimination, and back substitution. An equation is a row: its coefficients at three sites, and its right side."""
    m, nothing = d.shape[-1], tc.zeros_like(d[:1])
    equations = tc.concat([tc.concat([nothing, c]), d, tc.concat([b, nothing]), right[..., None]], axis=-1)

    def moved_on(rows: tc.Tensor) -> tc.Tensor:
        return tc.concat([rows[:, : 2 * m], tc.zeros_like(rows[:, :m]), rows[:, 2 * m :]], axis=1)

    def eliminate(state: Tensors, following: tc.Tensor) -> tuple[Tensors, tc.Tensor]:
        rows = tc.concat([moved_on(state[0]), following])
        operations, is_regular = eliminator(rows[:, :m])
        rows = operations @ rows[:, m:]
        return (rows[m:], state[1] & is_regular), rows[:m]

    def substitute(later: tc.Tensor, rows: tc.Tensor) -> tuple[tc.Tensor, tc.Tensor]:
        x = rows[:, -1] - rows[:, :-1] @ later
        return tc.concat([x, later[:m]]), x

    start = equations[0, :, m:], tc.ones((), dtype=tc.bool, device=d.device)
    (_, is_regular), solved = tc.scan(eliminate, start, tc.pad(equations[1:], ((0, 1), (0, 0), (0, 0))))
    _, x = tc.scan(substitute, tc.zeros(2 * m, dtype=solved.dtype, device=d.device), solved, reverse=True)
    return _or_nan(x, is_regular)
