"""Python's statements and built-in functions under `jit`, against the same source under NumPy."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from same_source import assert_same

import tensorc as tc

RNG = np.random.default_rng(0)
ROWS = [(x,) for x in (RNG.standard_normal(11), -RNG.random(11), RNG.random(11) + 0.1)]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def iterables(x):
    total = 0
    for i, (a, b) in enumerate(zip(x, reversed(x[2:])), 3):
        total += i * a - b
    for i, j in itertools.product(range(5), range(1, 11, 3)):
        x[j] += x[i] / 8
    for i, j in np.ndindex(3, 3):
        total += x[3 * i + j] * j
    return total, i, j


@program
def else_of_loops(x):
    for i in range(len(x)):
        if x[i] < -0.5:
            break
    else:
        i = -1
    k = 0
    while k < 11:
        k += 1
        if x[k - 1] > 1:
            break
    else:
        return i, -k
    return i, k


@program
def short_circuits(x):
    i = 0
    while i < len(x) and x[i] > 0:
        i += 1
    first = x[i] if i < len(x) else 0.0
    return i, first, i >= len(x) or x[i] < -0.3, not 2 < i <= 11, x[0] > 0 and x[1] > 0, i in (0, 11)


@program
def number_functions(x):
    total, count = 0.0, 0
    for v in x:
        total += math.exp(v) + math.hypot(v, 2) + math.atan2(v, 3) + abs(v) + max(v, 0.1, -v) + min(0, v)
        count += int(v * 5) + math.floor(v) + math.ceil(v) + round(v * 3) + math.gcd(int(v * 40), 12)
        if v > 0:
            total += math.sqrt(v) + math.log(v, 2) + float(count) ** 2
    return total, count, sum(x), max(x), any(x > 1), all(v > 0 for v in x)


@program
def folds_of_generators(x):
    out = np.zeros((11, 3))
    for i in range(1, 11):
        out[i, 0] = sum(x[j] * sum([v for v in x[:j] if v > 0]) for j in range(i))
        out[i, 1] = max(x[j] - x[k] for j in range(i + 1) for k in range(j)) + min(abs(x) for x in x[i:])
        out[i, 2] = any(x[j] > 1 for j in range(i)) + 2 * all(a < b + 1 for a, b in zip(x[:i], x[2:]))
    return out, sum(len(word) for word in ("a", "bc")), min(v for v in x[x > 0])


@program
def zero_takes_the_loops_type(x):
    single, whole, row, wave = 0.0, 0, 0, 0
    for i in range(len(x)):
        single += x.astype(np.float32)[i]
        whole += (x > 0).astype(np.int8)[i]
        row = row + x[:3] * i
        wave += x[i] * 1j
    return single, whole, row, wave


@program
def slices_clip(x):
    out = np.zeros(30)
    for i in range(-14, 15):
        out[i] = x[i:].sum() + x[:i:2].sum() + x[i : i + 3].sum() + x[i::-3] @ x[i::-3] + len(x[-i:i])
    for step in range(1, 12):
        x[step - 1 :: step] += np.flip(x[step - 1 :: step]) / 4
    return out


@program
def functions_of_slices(x):
    out = np.zeros((11, 7))
    for i in range(1, 11):
        part = x[:i]
        out[i, :4] = part.mean(), part.std(), part.max(), np.argmin(part)
        out[i, 4:] = np.median(part), np.cumsum(part)[-1], np.concatenate([x[i:], np.sort(part)])[-1]
    return out


@program
def masks_select(x):
    y, chosen = x * 2, x > 0
    x[chosen] = np.log(x[chosen]) * y[chosen]
    y[~chosen] += 1
    return y, y[chosen].sum(), y[chosen].size, y[y > -9].mean(), np.where(chosen)[0].sum()


@program
def compactions_are_kept(x):
    places, last = np.arange(len(x)), np.zeros(len(x), np.int64)
    for k in range(40):
        if not len(x):
            break
        x = x * 1.1
        stays = abs(x) < 9
        last[places[~stays]] = k
        x, places = x[stays], places[stays]
    return x, places, last


@program
def arrays_swap(x):
    old, new = x, np.zeros_like(x)
    for _ in range(7):
        for i in range(len(x)):
            new[i] = old[i - 1] / 2 + old[i] / 3
        old, new = new, old
    old[0] = 5
    return old


@program
def a_write_reaches_every_name(x):
    other = x * 2
    first = x if x[0] > 0 else other
    second = x if x[1] > 0 else other
    first[2] = 7.0
    second += 1
    return first, second, other


@dataclasses.dataclass
class Walker:
    place: float
    turns: int = 0

    def move(self, by):
        if by * self.place < 0:
            self.turns += 1
            return
        self.place += by


@program
def methods_and_containers(x):
    walker, seen, pair = Walker(x[0]), {"low": 0.0}, [0.0, 1.0]
    for v in x:
        walker.move(v)
        seen["low"] = min(seen["low"], v)
        pair[0], pair[1] = pair[1], pair[0] + v
    return walker.place, walker.turns, seen["low"], pair


@program
def closures_and_tables(x):
    weights, count = [0.5, 1.5, 2.5], 0

    def weigh(i):
        nonlocal count
        count += 1
        return weights[i % 3] * x[i]

    total = 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += weigh(i)
    return total, count


@program
def untaken_branches_raise_nothing(x):
    total = 0.0
    for i in range(20):
        k = i - 4
        if i < len(x) and k:
            total += x[i] + 1 / k + 7 // k
        if total > 1e9:
            raise ValueError("too much")
        if i > 30:
            total += x[40] + x[:0].max()
    return total


@program
def taken_branches_raise(x):
    for i in range(len(x)):
        assert x[i] < 1.05, "too large"
        if x[i] < -0.9:
            x[i + 100] = 0
    return math.log(x[2])


@program
def set_on_one_path(x):
    for i in range(len(x)):
        if x[i] > 0.5:
            found = i
    return found


@program
def dtype_and_shape_change(x):
    y, k = x[:1], np.int32(1)
    for i in range(9):
        y = np.concatenate([y, y[-1:] * x[i]])
    for _ in range(9):
        k = k * x[0]
    return y, k


@program
def lists_grow(x):
    rows = []
    for i in range(9):
        rows.append(x[i] if x[i] > 0 else -x[i + 1])
    return np.stack(rows), [v * 2 for v in x[:3]]


@program
def python_ints_grow(x):
    n = 1
    for i in range(1, 2000):
        n = n * i % (10**30 + 57)
    return x * (n % 1000)


@program
def handlers_catch(x):
    total = 0.0
    for i in range(15):
        try:
            total += x[i]
        except IndexError:
            total *= 2
    return total


@program
def nests_deeply(x):
    total = 0.0
    for a in range(5):
        for b in range(a, 6):
            for c in range(b):
                d = 0
                while d < c:
                    for e in range(d, 5, 2):
                        if x[a + e] > 0:
                            if x[b] > x[c]:
                                continue
                            total += x[d] * e
                        elif total > 40:
                            return total
                    d += 1
    return total


@program
def more_of_math(x):
    total = 0.0
    for v in x:
        n = int(abs(v) * 7)
        total += math.lgamma(9 * v) + math.gamma(3 * v) + math.gamma(n + 1) + math.modf(4 * v)[0]
        total += math.factorial(n) % 11 + math.lcm(n, 6)
    return total


@program
def convergence_tests(x):
    for rounds in range(1000):  # noqa: B007
        if np.allclose(new := x / 2 + 1, x) and np.allclose(new[x > 0], x[x > 0]):
            break
        x = new
    while not np.array_equal(np.floor(x / 2), x):
        x = np.floor(x / 2)
    return rounds, x


@program
def quantiles_of_selections(x):
    chosen = x[x != x.max()]
    whole = np.quantile((x * 100).astype(np.int64), 1)
    return np.percentile(chosen, [25, 60]), np.quantile(np.where(chosen > 1, np.nan, chosen), 0.3), whole


@program
def tables_of_tuples(x):
    row, column = 0, 0.0
    for v in x:
        down, across = [(0, 1.5), (1, -2.5)][int(v > 0)]
        row, column = row + down, column + across
    return row, column


def test_a_python_int_beside_a_narrow_one_never_wraps_in_silence():
    def total(x):
        s = 0
        for v in x:
            s += v if v > 150 else 100
        return s

    def hashed(x):
        h = 200
        for v in x:
            h = h * 3 % 7 + v * 31
        return h, min(x[0], 9) + 1

    x = np.arange(400).astype(np.uint8) // 2
    for function in (total, lambda x: max(x[0], 100) * 3, lambda x: (x[0] if x[1] else 0) - 1):
        with pytest.raises(ValueError, match=r"uint8 on one path and a Python int on another.*test_language"):
            tc.jit(function)(x)
    with np.errstate(over="ignore"):
        assert_same(hashed, (x,))


def test_errors_name_the_axis_and_the_recursion():
    def euclid(a, b):
        return a if b == 0 else euclid(b, a % b)

    with pytest.raises(IndexError, match=r"axis 1 of shape \(3, 5\)"):
        tc.jit(lambda x: sum(x[2, j] for j in range(400)))(np.ones((3, 5)))
    with pytest.raises(RecursionError, match="must be a loop"):
        tc.jit(lambda x: euclid(x[0], x[1]))(np.array([12, 18]))


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs_give_pythons_answers(function):
    with tc.options(device="reference"):
        assert_same(function, *ROWS)


@pytest.mark.parametrize("function", [slices_clip, compactions_are_kept, nests_deeply])
def test_programs_run_on_every_device(function, device):
    assert_same(function, *ROWS)
