"""Triangular systems of one matrix, by substitution."""

from __future__ import annotations

import tensorc as tc

from .batches import BLOCK, blocks_of, padded, padded_by_identity


def substitute(a: tc.Tensor, b: tc.Tensor, *, lower: bool, unit: bool = False) -> tc.Tensor:
    """The x of `a @ x = b`. It reads one triangle of `a`, without the diagonal if that is `unit`."""
    if len(a) > BLOCK:
        return _by_blocks(a, b, lower, unit)
    if b.shape[1] > BLOCK:
        return _by_strips(a, b, lower, unit)
    return _by_rows(a, b, lower, unit)


def _by_rows(a: tc.Tensor, b: tc.Tensor, lower: bool, unit: bool) -> tc.Tensor:
    def step(count: tc.Tensor, x: tc.Tensor) -> tc.Tensor:
        k = count if lower else len(a) - 1 - count
        known = slice(k) if lower else slice(k + 1, None)
        rest = x[k] - a[k, known] @ x[known]
        x[k] = rest if unit else rest / a[k, k]
        return x

    return tc.fori_loop(0, len(a), step, b)


def _by_strips(a: tc.Tensor, b: tc.Tensor, lower: bool, unit: bool) -> tc.Tensor:
    """Strips of columns are independent, so they can fill the device."""
    n, (count, side) = len(a), blocks_of(b.shape[1])
    a, strips = tc.materialize(a), padded(b, n, count * side).reshape(n, count, side)
    return tc.vmap(lambda strip: _by_rows(a, strip, lower, unit), 1, 1)(strips).reshape(n, -1)[:, : b.shape[1]]


def _by_blocks(a: tc.Tensor, b: tc.Tensor, lower: bool, unit: bool) -> tc.Tensor:
    count, side = blocks_of(len(a))
    whole = padded_by_identity(a, count * side)

    def step(number: tc.Tensor, x: tc.Tensor) -> tc.Tensor:
        start = side * (number if lower else count - 1 - number)
        block, later = slice(start, start + side), slice(start + side, None) if lower else slice(start)
        solved = substitute(whole[block, block], x[block], lower=lower, unit=unit)
        x[block] = solved
        x[later] -= whole[later, block] @ solved
        return x

    return tc.fori_loop(0, count, step, padded(b, count * side, b.shape[1]))[: len(a)]
