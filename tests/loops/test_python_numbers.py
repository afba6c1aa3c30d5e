"""A loop's counter and its Python-number states give Python's answers, or Python's errors."""

import numpy as np
import pytest

import tensorc as tc

EXPRESSIONS = """
2 ** -abs(i); (i + 9) ** -2; i ** -1; 2 ** abs(i); i ** 3; 0.5 ** i; 1e200 ** i; abs(i) ** 0.5; (i > 0) ** 2
(i > 0) + (i > 1); (i > 0) - (i < 1); -(i > 0); +(i > 0); abs(i > 0) * 2; (i > 0) & (i < 2); (i > 0) << 9; (i > 0) / 2
7 // i; 7 % i; 7 / i; 7.5 // i; 7.5 % i; 1j / i; i // 0; i // -2; i % -2; divmod(i, 3)[1]; i * 1e308 * 10
1 << i; 9 >> i; i >> 70; i << 60; ~i; 1.5 << i; i * 1j < 2
round(i / 2); round(i + 0.675, 2); round(i / 8, 2); round(i * 25, -1); round(i); round(i * 1e308 * 10 + 1)
"""
TOO_LARGE = (
    "i + (2**63 - 2); -(2**63) - i; i * 2**62; i << 63; (i + 7) ** 30; -(i * 0 + -(2**63)); (i * 0 + -(2**63)) // -1"
)


@pytest.mark.parametrize("expression", [x.strip() for line in EXPRESSIONS.split("\n") for x in line.split(";") if x])
def test_arithmetic_is_pythons(expression):
    function = eval(f"lambda i: {expression}")
    with tc.options(device="reference"):
        for step in range(-2, 4):
            run = lambda: tc.fori_loop(step, step + 1, lambda i, _: function(i), False).item()  # noqa: B023, E731
            try:
                wanted = function(step)
            except (ArithmeticError, ValueError, TypeError) as error:
                with pytest.raises(type(error)):
                    run()
            else:
                found = run()
                assert (found, type(found)) == (pytest.approx(wanted, rel=1e-15), type(wanted))


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        *((x, OverflowError, "overflows 64 bits") for x in TOO_LARGE.split(";")),
        ("~(i > 0)", TypeError, "logical_not"),
        ("2 ** i", ValueError, "make the base a float"),
        ("i ** 0.5", ValueError, "is complex"),
        ("round(i / 3, -1)", TypeError, "tc.round"),
        ("(tc.ones((), tc.int8) + i * 100).astype(int)", OverflowError, "out of bounds for int8"),
    ],
)
def test_what_has_no_answer_of_one_type_is_refused(expression, error, words):
    function = eval(f"lambda i: {expression}")
    with tc.options(device="reference"), pytest.raises(error, match=words):
        tc.fori_loop(-2, 4, lambda i, _: function(i), 0)


def test_a_state_overflows_where_python_passes_64_bits(device):
    factorial = tc.jit(lambda n: tc.fori_loop(1, n + 1, lambda i, product: product * i, 1))
    assert factorial(20) == 2432902008176640000
    with pytest.raises(OverflowError, match=r"test_python_numbers\.py"):
        factorial(21)


def test_a_count_that_starts_near_the_end_overflows():
    with pytest.raises(OverflowError):
        tc.while_loop(lambda k: k != 0, lambda k: k + 1, 2**63 - 3)


def test_a_state_that_becomes_a_tensor_has_numpys_rules():
    odd, limit = tc.asarray(2**62 + 1), tc.asarray(3)
    assert tc.fori_loop(0, 2, lambda i, seed: seed * 4 + odd, 1) == 2**62 + 21
    count = lambda s: (s[0] + tc.where(~s[1], 1, 0), s[0] >= limit)  # noqa: E731
    assert tc.fori_loop(0, 9, lambda i, s: count(s), (0, False))[0] == 4


def test_index_arithmetic_needs_no_checks():
    def strided(x, first, n):
        total = tc.fori_loop(first, n, lambda i, total: total + x[2 * i + 1] + x[i * n // 2] * (i / n), x[0])
        return tc.while_loop(lambda s: s[0] < 9, lambda s: (s[0] * 2 + x[s[1] % 4], s[1] + 1), (total, 0))[0]

    program = tc.compile(strided, np.ones(40), 0, 5)
    assert len(program.kernels) == 2


def test_a_checked_counter_leaves_the_loop_its_kernel():
    def decayed(rate):
        return lambda x: tc.fori_loop(0, 5, lambda i, x: x * rate(i), x)

    x = np.ones(4096)
    checked, plain = (
        tc.compile(decayed(rate), x).kernels for rate in (lambda i: 1 / (2 * i - 3), lambda i: tc.divide(1, 2 * i - 3))
    )
    assert plain[0].source.split("\n", 1)[1] in [kernel.source.split("\n", 1)[1] for kernel in checked]


def test_a_loop_of_no_steps_returns_its_state():
    empty = tc.zeros(0)
    add = lambda i, total: total + empty[i]  # noqa: E731
    jitted = tc.jit(lambda n: tc.fori_loop(0, n, add, 1.5))
    assert tc.fori_loop(3, 0, add, 1.5) == tc.fori_loop(0, tc.asarray(0), add, 1.5) == jitted(0) == 1.5
    assert tc.while_loop(lambda k: k < len(empty), lambda k: k + empty[k], 0) == 0
    assert tc.fori_loop(0, 0, lambda i, total: total + 1 // i, 2) == 2
    with pytest.raises(IndexError):
        jitted(1)
