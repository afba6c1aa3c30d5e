"""`jvp`, `jacobian` and `hessian`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import graph, index, views
from ..ir.batching import Batch
from ..ir.graph import Node
from ..ops.conversion import cast
from ..ops.operands import common_device, integers
from ..tensor.promotion import promote
from ..tensor.tensor import Tensor
from ..tracing import pytree
from ..tracing.trace import tracing
from .adjoints import ADJOINTS
from .backward import backpropagate
from .capacity import growing
from .float_errors import check_derivatives
from .forward import push_forward
from .gradients import Trace
from .markers import Mode
from .nodes import Tangents, along, cotangent_dtype, is_inexact, like, zeros_for
from .operands import as_cotangent, as_tensor, name_of
from .tangents import NotTransposable, tangents_of

Code = Callable[..., Any]
Blocks = list[list[Node]]
"""For each result, its derivative with respect to each argument."""


@growing
def jvp(function: Code, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative in the direction `tangents`, which are nested like `primals`.

    A tangent of None is zero. With `has_aux` the function returns `(result, aux)`, and `aux` comes third.

    >>> import tensorc as tc
    >>> y, slope = tc.jvp(tc.multiply, (tc.asarray([1.0, 2.0]), 3.0), (tc.ones(2), 0.5))
    >>> y.tolist(), slope.tolist()
    ([3.0, 6.0], [3.5, 4.0])
    """
    label = f"jvp of {name_of('jvp', function)}"
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(f"{label}: primals and tangents are tuples, with a part for each argument; write (x,) for x")
    device = common_device("jvp", pytree.reachable((primals, tangents)))
    trace = Trace(label, function, dict(enumerate(primals)), has_aux, device, Mode.FORWARD)
    given = pytree.align(tangents, trace.structure)
    if given is None:
        raise TypeError(
            f"{label}: the tangents {pytree.describe(tangents)} are not nested like the primals "
            f"{pytree.describe(primals)}"
        )
    seeds = {leaf: _as_tangent(trace, x, leaf) for leaf, x in zip(trace.values, given) if x is not None}
    with tracing(device), np.errstate(all="ignore"):
        found, same = push_forward(seeds, trace.results, tangents_of)
    check_derivatives(f"the {label}", found, [*trace.values, *seeds.values()], trace.checks)
    results, structure = pytree.flatten(trace.result)
    pushed = pytree.unflatten(structure, [Tensor(t or zeros_for(y.node), y.device) for t, y in zip(found, results)])
    return tuple(trace.finish((trace.result, pushed, trace.aux)[: 3 if has_aux else 2], same))


def _as_tangent(trace: Trace, given: Any, primal: Node) -> Node:
    what = f"{trace.label}: a tangent"
    if primal.dtype.kind == "f" and as_tensor(what, given, trace.device).dtype.kind == "c":
        raise TypeError(f"{what} is complex, and its primal is {primal.dtype}; make that complex too")
    return as_cotangent(what, given, primal, trace.device) or zeros_for(primal)


def jacobian(
    function: Code, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Code:
    """The function that gives the derivative of each element of the result with respect to each of `argnums`.

    It is nested like the result, and within that like the argument. A block has the result's axes and then the
    argument's. Complex results of complex arguments need the promise `holomorphic=True`. With `has_aux`, `function`
    returns `(result, aux)` and the new one `(jacobian, aux)`.

    >>> import tensorc as tc
    >>> tc.jacobian(lambda x: x * x[0])(tc.asarray([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian(f"jacobian of {name_of('jacobian', function)}", function, argnums, has_aux, holomorphic)


def hessian(function: Code, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False) -> Code:
    """The `jacobian` of the `jacobian`: a block has the result's axes, and then those of an argument twice.

    >>> import tensorc as tc
    >>> tc.hessian(tc.prod)(tc.asarray([2.0, 0.0, 3.0])).tolist()
    [[0.0, 3.0, 0.0], [3.0, 0.0, 2.0], [0.0, 2.0, 0.0]]
    """
    label = f"hessian of {name_of('hessian', function)}"
    return _jacobian(label, _jacobian(label, function, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _jacobian(label: str, function: Code, argnums: int | Sequence[int], has_aux: bool, holomorphic: bool) -> Code:
    chosen = integers(argnums)

    @functools.wraps(function, updated=())
    @growing
    def differentiated(*args: Any, **keywords: Any) -> Any:
        trace = Trace.of_call(label, function, chosen, (args, keywords), has_aux, Mode.FORWARD | Mode.REVERSE)
        with tracing(trace.device), np.errstate(all="ignore"):
            blocks = _blocks(label, list(trace.values), trace.results, holomorphic)
        check_derivatives(f"the {label}", [x for row in blocks for x in row], list(trace.values), trace.checks)
        rows = [pytree.unflatten(trace.structure, [Tensor(x, trace.device) for x in row]) for row in blocks]
        rows = rows if isinstance(argnums, Sequence) else [row[0] for row in rows]
        whole = pytree.unflatten(pytree.flatten(trace.result)[1], rows)
        return trace.finish((whole, trace.aux) if has_aux else whole)

    return differentiated


def _blocks(label: str, leaves: list[Node], results: list[Node], holomorphic: bool) -> Blocks:
    """By columns or by rows, whichever are fewer. A real number's complex derivative has only the one way."""
    for result in results:
        if not is_inexact(result):
            raise TypeError(f"{label}: a result has dtype {result.dtype}, which has no derivative; use has_aux=True")
    takes_complex, gives_complex = (any(x.dtype.kind == "c" for x in side) for side in (leaves, results))
    if holomorphic and not all(x.dtype.kind == "c" for x in (*leaves, *results)):
        raise TypeError(f"{label}: holomorphic=True needs arguments and results that are all complex")
    if takes_complex and gives_complex and not holomorphic:
        raise TypeError(
            f"{label}: a complex function of complex numbers has one derivative only if it is holomorphic; "
            "pass holomorphic=True, or differentiate with respect to the real and the imaginary part"
        )
    if takes_complex != gives_complex:
        return _by_rows(leaves, results) if takes_complex else _by_columns(leaves, results)
    if sum(x.size for x in leaves) <= sum(x.size for x in results):
        try:
            return _by_columns(leaves, results)
        except NotTransposable:
            pass
    rows = _by_rows(leaves, results)
    return [[graph.elementwise("conj", x) for x in row] for row in rows] if holomorphic else rows


def _by_columns(leaves: list[Node], results: list[Node]) -> Blocks:
    seeds = [like(zeros_for(x)) for x in leaves]
    found = _on_basis(seeds, push_forward(dict(zip(leaves, seeds)), results, tangents_of).tangents, results)

    def block(columns: Node, x: Node, y: Node) -> Node:
        dtype = cotangent_dtype(promote(x.dtype, complex) if y.dtype.kind == "c" else x.dtype)
        moved = views.permute(columns, [*range(1, len(columns.shape)), 0])
        return cast(views.reshape(moved, (*y.shape, *x.shape)), dtype)

    return [[block(part[place], x, y) for part, x in zip(found, leaves)] for place, y in enumerate(results)]


def _by_rows(leaves: list[Node], results: list[Node]) -> Blocks:
    seeds = [like(zeros_for(y)) for y in results]
    found = _on_basis(seeds, backpropagate(zip(results, seeds), leaves, ADJOINTS), leaves)
    return [
        [views.reshape(rows, y.shape + x.shape) for rows, x in zip(part, leaves)] for part, y in zip(found, results)
    ]


def _on_basis(seeds: Sequence[Node], images: Tangents, primals: Sequence[Node]) -> list[list[Node]]:
    """For each seed, the `images` of a 1 in each of its elements in turn, along a new first axis. All are one batch."""
    edges = list(itertools.accumulate([seed.size for seed in seeds], initial=0))

    def basis(seed: Node, start: int) -> Node:
        shape = (edges[-1], *seed.shape)
        element = graph.iota(index.flatten(index.axes(shape)[1:], seed.shape) + start, shape)
        return cast(graph.elementwise("equal", views.positions(shape, 0), element), seed.dtype)

    nodes = [image or zeros_for(x) for image, x in zip(images, primals)]
    batch = Batch(edges[-1], {seed: basis(seed, start) for seed, start in zip(seeds, edges)}, nodes)
    return [[along(batch.rows(x), 0, range(*span)) for x in nodes] for span in itertools.pairwise(edges)]
