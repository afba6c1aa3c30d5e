"""The Array API standard: its names and signatures, its inspection calls, and shapes that depend on data."""

import inspect

import array_api_strict
import ml_dtypes
import numpy as np
import pytest
from api_checks import DTYPES, assert_same, sample

import tensorc as tc

FUNCTIONS = [
    name
    for name in array_api_strict.__all__
    if inspect.isfunction(getattr(array_api_strict, name)) and "array_api_strict" not in name
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_every_call_of_the_standards(name):
    ours, theirs = (inspect.signature(getattr(xp, name)) for xp in (tc, array_api_strict))
    positional = [x.name for x in theirs.parameters.values() if x.kind is x.POSITIONAL_ONLY]
    either = [x.name for x in theirs.parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD]
    keywords = [x.name for x in theirs.parameters.values() if x.kind is x.KEYWORD_ONLY]
    ours.bind(*positional, *either, **dict.fromkeys(keywords))
    ours.bind(*positional, **dict.fromkeys(either + keywords))
    for keyword in either + keywords:
        if isinstance(default := theirs.parameters[keyword].default, (int, float, str)):
            assert ours.parameters[keyword].default == default


def test_every_constant_dtype_and_method_is_there():
    own = {"Device", "ArrayAPIStrictFlags", "__version__"}
    assert {name for name in array_api_strict.__all__ if not hasattr(tc, name) and "_strict_" not in name} <= own
    members = [name for name in dir(type(array_api_strict.ones(1))) if name[0] != "_" or name.endswith("__")]
    assert {name for name in members if not hasattr(tc.Tensor, name)} <= {"__buffer__", "__dict__"}
    assert tc.ones(1).__array_namespace__(api_version=tc.__array_api_version__) is tc


@pytest.mark.parametrize("name", [*DTYPES[1:], "bfloat16"])
def test_limits(name):
    if "int" in name:
        ours, theirs, fields = tc.iinfo(tc.ones(1, name)), np.iinfo(name), ("bits", "min", "max")
    else:
        ours, theirs = tc.finfo(getattr(tc, name)), ml_dtypes.finfo(name)
        fields = ("bits", "eps", "epsneg", "max", "min", "smallest_normal", "smallest_subnormal", "nmant", "precision")
    assert ours.dtype == theirs.dtype
    for field in fields:
        value = getattr(ours, field)
        assert type(value) in (int, float)
        assert value == type(value)(getattr(theirs, field))


def test_tfloat32_has_the_limits_of_its_rounding():
    info = tc.finfo(tc.tfloat32)
    assert tc.asarray([1 + info.eps, 1 + info.eps / 4, info.max], tc.tfloat32).tolist() == [1 + info.eps, 1, info.max]


def test_inspection():
    ours, theirs = tc.__array_namespace_info__(), array_api_strict.__array_namespace_info__()
    assert ours.capabilities() == theirs.capabilities()
    assert ours.default_device() == "reference" and ours.default_device() in ours.devices()
    assert ours.default_dtypes(device="reference") == np.__array_namespace_info__().default_dtypes()
    for kind in (None, "bool", "integral", "numeric", ("unsigned integer", "complex floating")):
        assert ours.dtypes(kind=kind) == np.__array_namespace_info__().dtypes(kind=kind)
    with pytest.raises(ValueError, match="unknown kind"):
        ours.dtypes(kind="real")


def test_searches_run_on_the_device_and_read_back_one_number(device):
    data = np.random.default_rng(0).integers(0, 9, 700).astype(np.uint8)
    x, row = tc.asarray(data), tc.asarray(np.sort(data))
    before = tc.stats().transfers
    chosen = tc.realize(x[x > 4])
    assert tc.stats().transfers - before <= 1
    assert_same([chosen, tc.searchsorted(row, x)], [data[data > 4], np.searchsorted(np.sort(data), data)])


def test_distinct_elements_and_repeats_as_kernels():
    data = np.random.default_rng(0).integers(0, 9, 700).astype(np.uint8)
    x = tc.asarray(data, device="cpu")
    assert_same(tc.realize(tc.unique_all(x)), np.unique_all(data))
    assert_same(tc.repeat(x, x), np.repeat(data, data))


@pytest.mark.parametrize("transform", [tc.jit, tc.grad, tc.vmap])
@pytest.mark.parametrize("function", [tc.unique_values, tc.unique, lambda x: tc.repeat(x, (x > 0).ravel())])
def test_a_trace_says_why_a_shape_cannot_depend_on_data(transform, function):
    with pytest.raises(tc.TraceError, match=rf"{__file__}:\d+: the shape of .* depends on the data.*tc.where"):
        transform(lambda x: function(x))(tc.ones((2, 3)))


@pytest.mark.parametrize("transform", [tc.grad, tc.vmap])
def test_only_jit_returns_a_selection(transform):
    with pytest.raises(tc.TraceError, match=rf"{__file__}:\d+ needs the shape .* depends on data.*tc.where"):
        transform(lambda x: x[x > 0])(tc.ones((2, 3)))


def test_masks_in_a_trace():
    known = tc.asarray([True, False, True])

    def program(x, xp=tc, known=known):
        x = x.copy()
        x[x < 0] = 0.5
        x[x[:, 0] > 1, ::2] = xp.asarray([7.0, 8.0])
        x[:, known] *= 2
        return x

    x = sample((4, 3))
    assert_same(tc.jit(program)(x), program(x, np, known.numpy()))
    assert_same(tc.vmap(program)(np.stack([x, -x]))[1], program(-x, np, known.numpy()))
    kept = program(x + 1e-3, np, known.numpy()) - program(x, np, known.numpy())
    assert_same(tc.grad(lambda x: program(x).sum())(x), kept.round(6) * 1000)


def test_order_statistics_and_interpolation_have_gradients():
    x = np.array([3.0, 0.5, 2.0, 9.0])
    assert tc.grad(tc.median)(x).tolist() == [0.5, 0, 0.5, 0]
    assert tc.grad(lambda x: tc.interp(x, [0, 1, 4], [0, 2, 5]).sum())(x).tolist() == [1, 2, 1, 0]
    assert tc.grad(tc.nanmean)(np.array([1, np.nan, 2])).tolist() == [0.5, 0, 0.5]
    assert tc.vmap(tc.searchsorted)(np.array([[1, 3], [4, 5]]), np.array([2, 9])).tolist() == [1, 2]


def test_branching_on_a_traced_value_points_to_the_line():
    def absolute(x):
        return x if x > 0 else -x

    line = absolute.__code__.co_firstlineno + 1
    with pytest.raises(tc.TraceError, match=rf"{__file__}:{line} .*tc.where"):
        tc.vmap(absolute)(tc.ones(2))
