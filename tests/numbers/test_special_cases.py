"""The special cases of the elementwise functions, in compiled kernels. The functions of a dtype share a few kernels."""

# ruff: noqa: SIM905 - long lists of names
import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from number_cases import INF, NAN, TOLERANCES, only_in_long_mode
from numpy_answers import FACTOR, assert_agrees

import tensorc as tc
from tools.floats import combinations, edge_values
from tools.measure_ulps import DTYPES, FUNCTIONS, PROMISE, errors, measure, table

EXACT = """abs add ceil divide equal floor floor_divide isfinite isinf isnan less less_equal maximum minimum multiply
negative not_equal remainder round sign square subtract trunc""".split()
BY_KIND = {
    "f": "copysign nextafter reciprocal signbit sqrt".split(),
    **dict.fromkeys("iu", "bitwise_invert bitwise_left_shift bitwise_right_shift".split()),
}
MATH = [name for name in FUNCTIONS["f"] if hasattr(np, name)]

# The standard's lists for complex operands: "a b -> c d" says that a + bj gives c + dj. A "?" leaves the sign open.
STANDARD = {
    "acos": """0 0 -> pi/2 -0; -0 0 -> pi/2 -0; 0 nan -> pi/2 nan; 2 inf -> pi/2 -inf; 2 nan -> nan nan;
        -inf 2 -> pi -inf; inf 2 -> 0 -inf; -inf inf -> 3pi/4 -inf; inf inf -> pi/4 -inf; inf nan -> nan ?inf;
        -inf nan -> nan ?inf; nan 2 -> nan nan; nan inf -> nan -inf""",
    "acosh": """0 0 -> 0 pi/2; -0 0 -> 0 pi/2; 2 inf -> inf pi/2; 2 nan -> nan nan; 0 nan -> nan ?pi/2;
        -inf 2 -> inf pi; inf 2 -> inf 0; -inf inf -> inf 3pi/4; inf inf -> inf pi/4; inf nan -> inf nan;
        -inf nan -> inf nan; nan 2 -> nan nan; nan inf -> inf nan""",
    "asinh": """0 0 -> 0 0; 2 inf -> inf pi/2; 2 nan -> nan nan; inf 2 -> inf 0; inf inf -> inf pi/4; nan 0 -> nan 0;
        nan 2 -> nan nan; nan inf -> ?inf nan""",
    "atanh": """0 0 -> 0 0; 0 nan -> 0 nan; 1 0 -> inf 0; 2 inf -> 0 pi/2; 2 nan -> nan nan; inf 2 -> 0 pi/2;
        inf inf -> 0 pi/2; inf nan -> 0 nan; nan 2 -> nan nan; nan inf -> ?0 pi/2""",
    "cosh": """0 0 -> 1 0; 0 inf -> nan ?0; 0 nan -> nan ?0; 2 inf -> nan nan; 2 nan -> nan nan; inf 0 -> inf 0;
        inf 2 -> -inf inf; inf inf -> ?inf nan; inf nan -> inf nan; nan 0 -> nan ?0; nan 2 -> nan nan""",
    "sinh": """0 0 -> 0 0; 0 inf -> ?0 nan; 0 nan -> ?0 nan; 2 inf -> nan nan; 2 nan -> nan nan; inf 0 -> inf 0;
        inf 2 -> -inf inf; inf inf -> ?inf nan; inf nan -> ?inf nan; nan 0 -> nan 0; nan 2 -> nan nan""",
    "tanh": """0 0 -> 0 0; 2 inf -> nan nan; 0 inf -> 0 nan; 2 nan -> nan nan; 0 nan -> 0 nan; inf 1 -> 1 0;
        inf inf -> 1 ?0; inf nan -> 1 ?0; nan 0 -> nan 0; nan 2 -> nan nan""",
    "exp": """0 0 -> 1 0; -0 0 -> 1 0; 2 inf -> nan nan; 2 nan -> nan nan; inf 0 -> inf 0; -inf 2 -> -0 0;
        inf 2 -> -inf inf; -inf inf -> ?0 ?0; inf inf -> ?inf nan; -inf nan -> ?0 ?0; inf nan -> ?inf nan;
        nan 0 -> nan 0; nan 2 -> nan nan""",
    "expm1": """0 0 -> 0 0; -0 0 -> ?0 0; 2 inf -> nan nan; 2 nan -> nan nan; inf 0 -> inf 0; -inf 2 -> -1 0;
        inf 2 -> -inf inf; -inf inf -> -1 ?0; inf inf -> ?inf nan; -inf nan -> -1 ?0; inf nan -> ?inf nan;
        nan 0 -> nan 0; nan 2 -> nan nan""",
    "log": """-0 0 -> -inf pi; 0 0 -> -inf 0; 2 inf -> inf pi/2; 2 nan -> nan nan; -inf 2 -> inf pi; inf 2 -> inf 0;
        -inf inf -> inf 3pi/4; inf inf -> inf pi/4; inf nan -> inf nan; nan 2 -> nan nan; nan inf -> inf nan""",
    "log1p": """-1 0 -> -inf 0; 2 inf -> inf pi/2; 2 nan -> nan nan; -inf 2 -> inf pi; inf 2 -> inf 0;
        -inf inf -> inf 3pi/4; inf inf -> inf pi/4; inf nan -> inf nan; nan 2 -> nan nan; nan inf -> inf nan""",
    "sqrt": """0 0 -> 0 0; -0 0 -> 0 0; 2 inf -> inf inf; nan inf -> inf inf; 2 nan -> nan nan; -inf 2 -> 0 inf;
        inf 2 -> inf 0; -inf nan -> nan ?inf; inf nan -> inf nan; nan 2 -> nan nan""",
    "sign": "0 0 -> 0 0; 2 nan -> nan nan; nan 2 -> nan nan",
}
TWINS = {"asinh": "asin", "atanh": "atan", "sinh": "sin", "tanh": "tan"}
"""Each of these at b + aj is its twin at a + bj, with the parts swapped."""
ANGLES = {"pi": math.pi, "pi/2": math.pi / 2, "pi/4": math.pi / 4, "3pi/4": 3 * math.pi / 4}


def numpys(name, *operands):
    function = getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*operands[: getattr(function, "nin", 1)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int32", "int64", "uint64"])
def test_every_pair_of_edge_values(device, dtype):
    only_in_long_mode(device == "opencl" and dtype not in ("float32", "int32"))
    a, b = combinations(edge_values(dtype), 2)
    operands = tc.asarray(a), tc.asarray(b)
    is_costly = FACTOR == 1 and (device == "opencl" or (device == "cpu" and dtype != "float32"))
    names = EXACT + BY_KIND[a.dtype.kind] + MATH * (a.dtype.kind == "f" and not is_costly)
    results = {name: getattr(tc, name)(*operands[: getattr(getattr(np, name), "nin", 1)]) for name in names}
    unsigned = ["maximum", "minimum", *["nextafter"] * (dtype == "float16")]  # NumPy's changed in 2.5
    for name, result in tc.realize(results).items():
        tolerance = TOLERANCES[a.itemsize * 8] if name in MATH and name != "sqrt" else 0
        assert_agrees(result, numpys(name, a, b), tolerance, name, signed_zeros=name not in unsigned)


def test_bfloat16_keeps_the_sign_of_zero_as_numpys_does(device):
    only_in_long_mode(device == "opencl")
    x = np.array([-0.0, 0.0, -3, NAN], ml_dtypes.bfloat16)
    assert_agrees(tc.sign(tc.asarray(x)).astype(tc.float32), np.array([-0.0, 0.0, -1, NAN], np.float32))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_standards_complex_cases(device, dtype):
    """With each comes its conjugate, and its image under the circular twin."""
    only_in_long_mode(device == "opencl" or (device, dtype) == ("cpu", "complex128"))
    if device == "reference" and np.isnan(np.arccosh(complex(0, NAN)).imag):
        pytest.skip("the reference is NumPy, and this one's acosh departs from the standard")
    points = list(itertools.product([0.0, -0.0, 1.0, -1.0, 2.0, -2.0, INF, -INF, NAN], repeat=2))
    places = {str(point): place for place, point in enumerate(points)}
    z = tc.asarray([complex(*point) for point in points], dtype)
    results = tc.realize({name: getattr(tc, name)(z) for name in [*STANDARD, *TWINS.values()]})
    for name, cases in STANDARD.items():
        values, twins = results[name].numpy(), results[TWINS.get(name, name)].numpy()
        for case in [*cases.split(";"), "nan nan -> nan nan"]:
            a, b, _, *answers = case.split()
            at, mirrored, swapped = (
                places[str(point)] for point in [(float(a), float(b)), (float(a), -float(b)), (float(b), float(a))]
            )
            found = [(values[at].real, values[at].imag)]
            found += [(values[mirrored].real, -values[mirrored].imag)] * (b != "nan" and name != "sign")
            found += [(twins[swapped].imag, twins[swapped].real)] * (name in TWINS)
            for parts in found:
                for part, answer in zip(parts, answers):
                    wanted = ANGLES.get(answer.lstrip("?")) or float(answer.lstrip("?"))
                    assert_agrees(abs(part) if "?" in answer else part, type(part)(wanted), 3e-7, f"{name}({case})")


@pytest.mark.parametrize("dtype", DTYPES)
def test_math_functions_keep_their_promise(device, dtype):
    if device == "reference" or np.finfo(np.longdouble).nmant < 63:
        pytest.skip("there is no wider oracle")
    only_in_long_mode(device == "opencl" or (device == "cpu" and dtype != "float64"))
    worst = measure(device, 2**13, (dtype,))
    assert {key: each for key, each in worst.items() if each.error > PROMISE} == {}
    assert f"{worst['exp', dtype].error:.2f}" in table({device: worst}) or tc.dtype(dtype).bits == 16


def test_the_measure_sees_small_errors_and_wrong_special_values():
    x = np.array([4, 4, -0.0, -1, 9], np.float32)
    found = np.array([2, 2 + 3 * 2.0**-22, 0, 0, NAN], np.float32)
    with np.errstate(invalid="ignore"):
        assert (errors("sqrt", found, x).clip(max=1e9) == [0, 3, 1e9, 1e9, 1e9]).all()


def test_logaddexp_does_not_magnify_the_rounding_of_its_gap(device):
    only_in_long_mode(device == "opencl")
    a, b = np.float32([-2.311981e-06, -0.05905038]), np.float32([-11.624234, -2.109107])
    assert errors("logaddexp", tc.logaddexp(tc.asarray(a), tc.asarray(b)).numpy(), a, b).max() <= PROMISE
