"""Reductions, matrix products and einsum, against NumPy."""

import itertools

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc
from tensorc.ir import graph
from tensorc.ir.graph import Function, Graph, Reduction

REDUCTIONS = ["sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "argmax", "argmin", "count_nonzero"]


def kinds(tensor):
    return [node.op for node in Graph((tensor.node,)).nodes()]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_every_dtype(name):
    for dtype, axis in itertools.product(DTYPES, [None, 1]):
        check(lambda xp, x, axis: getattr(xp, name)(x, axis=axis), sample((2, 5), dtype), axis, slack=4)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_and_empty_shapes(name):
    def program(xp, x, axis, keepdims):
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    axes = [None, 0, -1, (2, 0), (), 3, (1, 1)]
    for shape, axis, keepdims in itertools.product([(2, 3, 4), (1, 1, 1), (2, 0, 3), (0, 2, 3)], axes, [False, True]):
        check(program, sample(shape), axis, keepdims, slack=4)
    check(program, sample(()), None, False)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_ties_and_nan(name):
    rows = np.array(list(itertools.product([np.nan, -np.inf, 1, np.inf], repeat=4)), np.float32)
    check(lambda xp, x: (getattr(x, name)(axis=1), getattr(x.T, name)(axis=0), getattr(x[100:].T, name)()), rows)
    check(lambda xp, x: getattr(x, name)(axis=1), np.array([[-128] * 3, [127] * 3], np.int8))


def test_dtype_and_correction():
    x = sample((3, 40), "int8") * 30
    check(lambda xp, x: (x.sum(dtype="int8"), x.sum(1, dtype="float32"), x.mean(dtype="float32")), x, slack=1)
    check(lambda xp, x: (xp.var(x, correction=1), x.std(axis=0, ddof=1), x.var(axis=0, ddof=5)), x)


def test_16_bit_floats_accumulate_in_float32():
    x = tc.asarray(np.full(500, 900, np.float16))
    assert (x.mean().item(), x.mean().dtype, x.var().item()) == (900, tc.float16, 0)
    assert tc.ones(4096, tc.bfloat16).sum().item() == 4096


def test_a_count_is_no_constant_of_the_graph():
    nodes = Graph((tc.asarray(sample((37,))).var().node,)).nodes()
    assert all(node.value != 37 for node in nodes if node.kind == "constant")


def test_numpy_functions_reach_the_methods():
    x = sample((3, 4))
    assert_same([np.sum(tc.asarray(x), axis=0), np.mean(tc.asarray(x))], [x.sum(axis=0), x.mean()])


def test_a_tuple_reduction_keeps_its_order():
    """Composing the maps h -> a h + b does not commute."""
    a, b = sample((2, 3, 13)) / 4
    a1, b1, a2, b2 = parameters = tuple(graph.argument(place, tc.float64) for place in range(4))
    apply = graph.elementwise
    compose = Function(parameters, (apply("multiply", a1, a2), apply("add", apply("multiply", b1, a2), b2)))
    operands, identities = [tc.asarray(x).node for x in (a, b)], [graph.constant(x, tc.float64) for x in (1, 0)]
    _, state = graph.reduce(Reduction("compose", (1,), compose, commutative=False), operands, identities)
    want = np.zeros(3)
    for step in range(13):
        want = a[:, step] * want + b[:, step]
    assert_same(tc.Tensor(state, tc.ones(1).device), want, slack=1)


SHAPES = [(), (4,), (3, 4), (4, 1), (4, 5), (1, 4), (2, 3, 4), (2, 4, 5), (1, 4, 2), (3, 1, 2, 4), (0, 4), (4, 0)]


@pytest.mark.parametrize("name", ["matmul", "dot", "vecdot", "outer"])
def test_products_of_every_pair_of_shapes(name):
    for a, b in itertools.product(SHAPES, SHAPES):
        check(lambda xp, a, b: getattr(xp, name)(a, b), sample(a, "complex128"), sample(b, seed=1), slack=50)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_every_dtype(dtype):
    def program(xp, a, b):
        return a @ b, xp.einsum("ij,jk,kl", a, b, a), xp.einsum("ij,kl->l", a, b), xp.einsum("ij,ji->ij", a, b)

    check(program, sample((3, 4), dtype), sample((4, 3), dtype, seed=1), slack=50)


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), ([2, 0], [1, 2]), ([0], [0]), ([1, 2], [0])])
def test_tensordot(axes):
    check(lambda xp, a, b: xp.tensordot(a, b, axes), sample((2, 3, 4), "int32"), sample((3, 4, 2), "int32"))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("iji->j", [(2, 3, 2)]),
        ("i,j", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("ik,kj->ji", [(2, 3), (3, 4)]),
        ("ij,ij->i", [(1, 3), (2, 3)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i...", [(2, 3), (2, 4, 1)]),
        ("ab,bc,cd,da", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("i,i,i->", [(3,), (3,), (3,)]),
        ("ai,bi,ci->cab", [(2, 3), (4, 3), (5, 3)]),
        ("Ab,bC", [(2, 0), (0, 3)]),
        ("ij,jk", [(2, 3), (4, 5)]),
        ("ii", [(2, 3)]),
        ("ij->k", [(2, 3)]),
        ("ij->ii", [(2, 2)]),
        ("ijk", [(2, 3)]),
        ("i", [(2, 3)]),
        ("...i->i", [(2, 3)]),
        ("i1", [(2, 3)]),
        ("i,i", [(2,)]),
    ],
)
def test_einsum(subscripts, shapes):
    operands = [sample(shape, "int64", seed) for seed, shape in enumerate(shapes)]
    check(lambda xp, *operands: xp.einsum(subscripts, *operands), *operands)


@pytest.mark.parametrize("dtype", [tc.float32, tc.bfloat16, tc.tfloat32])
def test_every_spelling_of_a_product_is_one_node(dtype):
    a, b = tc.asarray(sample((3, 4)), dtype), tc.asarray(sample((4, 5)), dtype)
    product = a @ b
    assert product.node is tc.einsum("ik,kj->ij", a, b).node is tc.tensordot(a, b, 1).node is tc.dot(a, b).node
    (contraction,) = [node for node in Graph((product.node,)).nodes() if node.kind == "contract"]
    assert contraction.args[0].dtype is dtype
    assert product.dtype is (tc.bfloat16 if dtype is tc.bfloat16 else tc.float32)


def test_a_product_can_return_its_accumulator():
    a = tc.full((2, 3), 300, tc.float16)
    wide = tc.matmul(a, a.T, dtype=tc.float32)
    assert (wide[0, 0].item(), (a @ a.T)[0, 0].item()) == (270_000, np.inf)
    assert "cast" not in kinds(wide)


def test_a_product_error_names_the_sizes():
    with pytest.raises(ValueError, match=r"matmul: \(3, 4\) @ \(5, 2\): the inner sizes 4 and 5 differ"):
        tc.ones((3, 4)) @ tc.ones((5, 2))
