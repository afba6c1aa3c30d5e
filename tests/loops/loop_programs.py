"""Loops of every kind, each beside the same thing in plain Python. A program takes nothing and returns both."""

import itertools

import numpy as np

import tensorc as tc

RNG = np.random.default_rng(5)
ROW = RNG.standard_normal(100).astype(np.float32)
MATRIX = (RNG.standard_normal((20, 20)) / 5).astype(np.float32)
INTEGERS = RNG.integers(0, 100, 100)
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def in_python(lower, upper, body, state):
    for i in range(lower, upper):
        state = body(i, state)
    return state


def both(lower, upper, body, state):
    """`body` takes the namespace, the counter and the state."""
    given = tuple(map(tc.asarray, state)) if isinstance(state, tuple) else tc.asarray(state)
    got = tc.fori_loop(lower, upper, lambda i, state: body(tc, i, state), given)
    return got, in_python(lower, upper, lambda i, state: body(np, i, state), state)


def assigned(x, where, value):
    x = x.copy()
    x[where] = value
    return x


@program
def one_number():
    return both(3, 40, lambda xp, i, x: x * 0.5 + i, np.float32(1))


@program
def no_steps():
    return both(5, 2, lambda xp, i, x: x + 1, ROW)


@program
def states_that_change_places():
    return both(0, 11, lambda xp, i, s: (s[1], s[0] + s[1], s[3], s[2], s[4]), (INTEGERS, INTEGERS * 2, ROW, -ROW, ROW))


@program
def stencil():
    return both(0, 9, lambda xp, i, x: (xp.roll(x, 1) + x + xp.roll(x, -1)) / 3, ROW)


@program
def power_iteration():
    def body(xp, i, state):
        image = xp.asarray(MATRIX) @ state[0]
        return image / xp.sqrt(xp.sum(image * image)), xp.max(image)

    return both(0, 12, body, (ROW[:20], np.float32(0)))


@program
def matrix_powers():
    return both(0, 3, lambda xp, i, x: xp.tanh(x @ xp.asarray(MATRIX)), MATRIX)


@program
def scans_and_sorts():
    return both(0, 4, lambda xp, i, x: xp.sort((xp.cumsum(x) * 7 + xp.argmax(x)) % 101)[::-1], INTEGERS)


@program
def point_updates():
    def body(xp, i, state):
        x, total = state
        other = xp.asarray(INTEGERS)[i]
        old = x[other]
        x = assigned(assigned(x, other, x[i]), i, old + 1)
        return x, total + old * x[0]

    return both(0, 100, body, (INTEGERS * 3, np.int64(0)))


@program
def columns_and_repeated_indices():
    def body(xp, i, state):
        grid, counts = state
        chosen = xp.asarray(INTEGERS[:40]) * i % 7
        return assigned(grid, (slice(None), i), grid[i] * 2), assigned(counts, chosen, counts[chosen] + xp.arange(40))

    return both(0, 5, body, (MATRIX, np.arange(7)))


@program
def dynamic_slices():
    def body(i, x):
        return tc.dynamic_update_slice(x, tc.dynamic_slice(x, [i * 9], [12]) + 1, [i * 11 - 100])

    expected = INTEGERS.copy()
    for i in range(10):
        expected[min(i * 11, 88) :][:12] = expected[min(i * 9, 88) :][:12] + 1
    return tc.fori_loop(0, 10, body, tc.asarray(INTEGERS)), expected


@program
def nested_with_bounds_from_the_counter():
    x = tc.asarray(INTEGERS)
    got = tc.fori_loop(0, 30, lambda i, y: tc.fori_loop(i, 30, lambda j, y: assigned(y, j, y[j] ^ (y[i] + j)), y), x)
    step = lambda i, y: in_python(i, 30, lambda j, y: assigned(y, j, y[j] ^ (y[i] + j)), y)  # noqa: E731
    return got, in_python(0, 30, step, INTEGERS)


@program
def newton_until_it_settles():
    def solve(xp, loop):
        target = xp.asarray(np.abs(ROW) + 1).astype(xp.float64)
        goes_on = lambda s: xp.max(abs(s[0] * s[0] - target)) > 1e-9  # noqa: E731
        return loop(goes_on, lambda s: ((s[0] + target / s[0]) / 2, s[1] + 1), (target, 0))

    return solve(tc, tc.while_loop), solve(np, while_in_python)


def while_in_python(condition, body, state):
    while condition(state):
        state = body(state)
    return state


@program
def search_that_ends_at_the_last_element():
    x = tc.asarray(INTEGERS)
    return tc.while_loop(lambda s: s[0] < 100, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0)), (100, INTEGERS.sum())


def rows(function, *arrays):
    """`function` takes the namespace, its loops and a row of each array."""
    got = tc.vmap(lambda *row: function(tc, tc.fori_loop, tc.while_loop, *row))(*map(tc.asarray, arrays))
    expected = [function(np, in_python, while_in_python, *row) for row in zip(*arrays)]
    return got, tuple(map(np.array, zip(*expected))) if isinstance(got, tuple) else np.array(expected)


@program
def collatz_rows():
    def steps(xp, _, loop, start):
        return loop(
            lambda s: s[0] != 1, lambda s: (xp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1), (start, 0)
        )

    return rows(steps, np.arange(1, 38))


@program
def complex_rows():
    def escape(xp, _, loop, c):
        return loop(lambda s: (abs(s[0]) < 2) & (s[1] < 9), lambda s: (s[0] * s[0] + c, s[1] + 1), (c, 0))

    return rows(escape, (ROW[:45] + 1j * ROW[50:95]).astype(np.complex64) / 2)


@program
def rows_of_a_sparse_matrix():
    ends = np.sort(INTEGERS[:21])

    def product(xp, loop, _, start, stop):
        columns, values = xp.asarray(INTEGERS), xp.asarray(ROW)
        return loop(start, stop, lambda k, total: total + values[k] * values[columns[k]], np.float32(0))

    return rows(product, ends[:-1], ends[1:])


@program
def rows_that_update_their_own_arrays():
    def walk(xp, _, loop, start, x):
        def body(state):
            at, x = state
            return at + 1 + x[at] % 3, assigned(x, at, x[at] + x[0])

        return loop(lambda state: state[0] < 10, body, (start, x))

    return rows(walk, np.arange(10), INTEGERS.reshape(10, 10))


@program
def long_rows_with_reductions():
    def relax(xp, loop, _, count, x):
        return loop(0, count, lambda i, x: x - xp.mean(x) / 2 + xp.cumsum(x) / 500, x)

    return rows(relax, np.array([3, 0, 5]), np.resize(ROW, (3, 700)))


@program
def rows_within_rows():
    """Each replica takes sweeps, in which each site sums its own neighbours."""
    ends, weights = np.sort(INTEGERS[:13]), np.round(ROW * 2)

    def sweeps(xp, loop, _, spins):
        def field(start, stop, spins):
            columns, values = xp.asarray(INTEGERS % 12), xp.asarray(weights)
            return loop(start, stop, lambda k, total: total + values[k] * spins[columns[k]], np.float32(0))

        def sweep(_, spins):
            if xp is np:
                fields = np.array([field(*pair, spins) for pair in itertools.pairwise(ends)])
            else:
                fields = tc.vmap(field, (0, 0, None))(ends[:-1], ends[1:], spins)
            return xp.where(fields > 0, np.float32(1), np.float32(-1))

        return loop(0, 4, sweep, spins)

    return rows(sweeps, np.sign(MATRIX[:19, :12]))


@program
def grid_of_rows():
    def count(a, b):
        return tc.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), (a, b))[0]

    grid = tc.vmap(tc.vmap(count, (None, 0)), (0, None))(INTEGERS[:7] + 1, INTEGERS[7:18])
    return grid, np.gcd.outer(INTEGERS[:7] + 1, INTEGERS[7:18])


@program
def conditional_within_conditional_rows():
    def digits(xp, _, loop, start):
        def body(state):
            total = loop(lambda s: s[0] != 0, lambda s: (s[0] // 10, s[1] + s[0] % 10), (state[0], 0))[1]
            return xp.where(total < 10, -total, total), state[1] + 1  # the inner loop would never end from below 0

        return loop(lambda state: state[0] > 0, body, (start, 0))

    return rows(digits, INTEGERS[:13] * 977 + 1)


@program
def scan_with_outputs():
    def body(state, x):
        state = tc.tanh(tc.asarray(MATRIX) @ state + x["drive"]) * x["gain"]
        return state, (state, tc.sum(state) > 0)

    drive, gain, state, history = np.resize(ROW, (15, 20)), ROW[:15], np.zeros(20, np.float32), []
    got, (states, signs) = tc.scan(body, state, {"drive": drive, "gain": gain}, reverse=True)
    for x, y in zip(drive[::-1], gain[::-1]):
        history.insert(0, state := np.tanh(MATRIX @ state + x) * y)
    return (got, states, signs), (state, np.array(history), np.sum(history, axis=1) > 0)


@program
def scan_rows():
    running = lambda xs: tc.scan(lambda top, x: (tc.maximum(top, x),) * 2, -np.inf, xs)[1]  # noqa: E731
    return tc.vmap(running)(MATRIX[:11]), np.maximum.accumulate(MATRIX[:11], axis=1)


@program
def narrow_dtypes():
    def body(xp, i, state):
        small, half, flags = state
        return xp.add(xp.multiply(small, 3), 1), half * 0.75 + 1, flags ^ (small > 0)

    start = INTEGERS[:9].astype(np.int8), ROW[:9].astype(np.float16), INTEGERS[:9] > 50
    return rows(lambda xp, loop, _, *row: loop(0, 9, lambda i, state: body(xp, i, state), row), *start)
