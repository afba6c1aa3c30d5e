"""Banded elimination of one block-tridiagonal matrix: its inverse's diagonal blocks, their gradient, and solutions.

It takes one site's unknowns after another. The pivots come from the equations of two sites, so a singular block or a
singular leading part is no special case.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorc as tc

from .arithmetic import magnitude, power_of_two, product, rescaled, times, unit_scale
from .elimination import eliminator
from .recurrences import Tensors

_HEAD_START = 4
"""The size of reduced equations beside the next site's. So they give the pivots unless they are nearly dependent."""


class Matrix(NamedTuple):
    """T - zI. Site i lies between the bonds i and i + 1, so `b` and `c` have a block of zeros at each end."""

    d: tc.Tensor
    b: tc.Tensor
    c: tc.Tensor

    def transposed(self) -> Matrix:
        return Matrix(*_stored(self.d.mT, self.c.mT, self.b.mT))

    def reversed(self) -> Matrix:
        return Matrix(*_stored(self.d[::-1], self.c[::-1], self.b[::-1]))


def padded(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> Tensors:
    """`a`; `b` and `c` with zeros at each end; and zI for one block, in the dtype of the work."""
    b, c = (tc.pad(x, ((1, 1), (0, 0), (0, 0))) for x in (b, c))
    return _stored(a, b, c, tc.where(tc.eye(a.shape[-1], dtype=tc.bool, device=a.device), z, 0))


def _equilibrated(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tuple[Matrix, tc.Tensor]:
    """D (T - zI) D, whose entries are at most about 1, and the powers of two on D's diagonal, for each site.

    The equations of a site are mixed, so a wall of 1e12 in one of them could otherwise take 12 digits from the others.
    """
    a, b, c, shift = padded(a, b, c, z)
    hops = tc.where(tc.eye(a.shape[-1], dtype=tc.bool, device=a.device), 0, a)
    coupling = functools.reduce(tc.maximum, map(magnitude, (hops, hops.mT, b[1:], b[:-1].mT, c[:-1], c[1:].mT)))
    sizes = tc.stop_gradient(tc.maximum(coupling.max(axis=2), magnitude(a.diagonal(0, 1, 2) - z)))
    scale = tc.materialize(power_of_two(-rescaled([tc.where(sizes == 0, 1, sizes)])[1] // 2, sizes.dtype))
    around = tc.pad(scale, ((1, 1), (0, 0)))
    before, after = around[:-1], around[1:]
    return Matrix(
        *_stored(_scaled(a - shift, scale, scale), _scaled(b, before, after), _scaled(c, after, before))
    ), scale


def _scaled(blocks: tc.Tensor, rows: tc.Tensor, columns: tc.Tensor) -> tc.Tensor:
    return times(times(blocks, rows[:, :, None]), columns[:, None, :])


def _stored(*views: tc.Tensor) -> Tensors:
    """So that the loops over each are the same kernel, which is compiled once."""
    return tuple(map(tc.materialize, views))


class Reduced(NamedTuple):
    """For each site, the equations up to it, combined so that no unknown before it is left."""

    before: tc.Tensor
    """The weights of the site's own equations. For 1 x 1 blocks it is the minor before the site."""
    through: tc.Tensor
    """The coefficients of its unknowns, or the minor that takes it in."""
    carried: tc.Tensor
    """The weights of the previous site's reduced equations."""
    earlier: tc.Tensor
    """The weights of that site's own equations."""
    is_regular: tc.Tensor
    """One for all the sites."""


def _reduced(matrix: Matrix) -> Reduced:
    m, (d, b, c) = matrix.d.shape[-1], matrix

    def step(previous: Tensors, site: Tensors) -> tuple[Tensors, Tensors]:
        (before, through, was_regular), (d, b, c) = previous, site
        operations, is_regular = eliminator(tc.concat([through, c.astype(d.dtype)]))
        earlier = operations[m:, :m] @ before
        size = tc.maximum(magnitude(earlier), magnitude(operations[m:, m:])).max(axis=1, keepdims=True)
        scale = _HEAD_START * unit_scale(tc.where(size == 0, 1, size))
        carried, before, earlier = (times(x, scale) for x in (operations[m:, :m], operations[m:, m:], earlier))
        through = before @ d + product(earlier, b)
        return (before, through, was_regular & is_regular), (before, through, carried, earlier)

    identity = tc.eye(m, dtype=d.dtype, device=d.device)
    start = identity, identity, tc.ones((), dtype=tc.bool, device=d.device)
    (_, _, is_regular), (before, through, carried, earlier) = tc.scan(step, start, (d, b[:-1], c[:-1]))
    return Reduced(before, through, carried, earlier, is_regular)


class Response(NamedTuple):
    """To a unit source in a site's reduced equations: the unknowns of that site, and those of the next."""

    own: tc.Tensor
    following: tc.Tensor
    is_regular: tc.Tensor


def _response(matrix: Matrix, leading: Reduced, opposite: Reduced) -> Response:
    """The weights of the `opposite`, which is transposed and reversed, solve all the equations after a site."""

    def step(was_regular: tc.Tensor, site: Tensors) -> tuple[tc.Tensor, Tensors]:
        before, through, b, own, following = site
        inverse, is_regular = eliminator(through @ own.T + product(before, b) @ following.T)
        return was_regular & is_regular, (own.T @ inverse, following.T @ inverse)

    sites = leading.before, leading.through, matrix.b[1:], opposite.before[::-1], opposite.earlier[::-1]
    is_regular, (own, following) = tc.scan(step, leading.is_regular & opposite.is_regular, sites)
    return Response(own, following, is_regular)


def inverse_blocks(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tc.Tensor:
    matrix, scale = _equilibrated(a, b, c, z)
    leading = _reduced(matrix)
    response = _response(matrix, leading, _reduced(matrix.transposed().reversed()))
    return _or_nan(_scaled(response.own @ leading.before, scale, scale), response.is_regular)


def sandwich(a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor, sources: tc.Tensor) -> Tensors:
    """The blocks on, above and below the diagonal of G S G, where S has the diagonal blocks `sources`.

    It is zero if they are, even for a singular matrix.
    """
    forward, scale = _equilibrated(a, b, c, z)
    sources = _scaled(sources, scale, scale)
    matrices = [forward, forward.transposed(), forward.reversed(), forward.transposed().reversed()]
    reduced = [_reduced(x) for x in matrices]
    sides = [(x, _response(matrix, x, opposite)) for matrix, x, opposite in zip(matrices, reduced, reduced[::-1])]
    on, above, below = _from_earlier_sources(sources, *sides[0], *sides[1])
    later = [x[::-1] for x in _from_earlier_sources(sources[::-1], *sides[2], *sides[3])]
    is_regular = tc.all(tc.stack([response.is_regular for _, response in sides])) | tc.all(sources == 0)
    blocks = on + later[0], above[:-1] + later[2][1:], below[:-1] + later[1][1:]
    scales = (scale, scale), (scale[:-1], scale[1:]), (scale[1:], scale[:-1])
    return tuple(_or_nan(_scaled(x, *own), is_regular) for x, own in zip(blocks, scales))


def _from_earlier_sources(
    sources: tc.Tensor, rows: Reduced, left: Response, columns: Reduced, right: Response
) -> Tensors:
    """What the sources up to i give the blocks (i, i), (i, i + 1) and (i + 1, i).

    `columns` and `right` are those of the transpose. Source i counts half in (i, i), which both directions reach.
    """

    def step(total: tc.Tensor, site: tuple[Tensors, ...]) -> tuple[tc.Tensor, Tensors]:
        (source,), (before, carried, own, following), transposed = site
        before_t, carried_t, own_t, following_t = (x.T for x in transposed)
        added = before @ source @ before_t
        total = carried @ total @ carried_t + added
        shared = tc.materialize(total - added * 0.5)
        return total, (own @ shared @ own_t, own @ total @ following_t, following @ total @ own_t)

    sites = _stored(sources), *((x.before, x.carried, y.own, y.following) for x, y in ((rows, left), (columns, right)))
    found: Tensors = tc.scan(step, tc.zeros_like(rows.before[0]), sites)[1]
    return found


def _or_nan(x: tc.Tensor, is_regular: tc.Tensor) -> tc.Tensor:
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
