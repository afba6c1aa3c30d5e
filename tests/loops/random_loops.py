"""Seeded programs of nested loops in exact arithmetic. One description runs on tensors, and on NumPy's arrays.

Every choice depends on a seed and on shapes alone, so a body makes the same ones each time that it is called.
"""

import random

import numpy as np

import tensorc as tc

LENGTHS = (1, 2, 3, 5, 8, 17, 33, 70, 300)
ROWS = (0, 1, 2, 3, 3, 5, 9, 19)
STORED = (None,) * 9 + ("bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex64")
"""How a state is kept between steps. Within a step every value is an int32."""


class Tensors:
    xp, vmap, fori_loop, while_loop, scan = tc, *map(staticmethod, (tc.vmap, tc.fori_loop, tc.while_loop, tc.scan))

    @staticmethod
    def add_at(x, places, values):
        return tc.scatter_add(x, places, values)


class Arrays:
    xp = np

    @staticmethod
    def add_at(x, places, values):
        x = x.copy()
        np.add.at(x, places, values)
        return x

    @staticmethod
    def vmap(function):
        return lambda *xs: Arrays.scan(lambda _, row: (None, function(*row)), None, xs)[1]

    @staticmethod
    def fori_loop(lower, upper, body, state):
        for i in range(lower, upper):
            state = body(np.int64(i), state)
        return state

    @staticmethod
    def while_loop(condition, body, state):
        while condition(state):
            state = body(state)
        return state

    @staticmethod
    def scan(body, state, xs, reverse=False):
        if not len(xs[0]):
            ys = body(state, [np.zeros(x.shape[1:], x.dtype) for x in xs])[1]
            return state, [np.zeros((0, *y.shape), y.dtype) for y in ys]
        order, records = slice(None, None, -1 if reverse else 1), []
        for row in list(zip(*xs))[order]:
            state, ys = body(state, row)
            records.append(ys)
        return state, [np.stack(y) for y in zip(*records[order])]


class Scope:
    """The values that one body can use, to which each of its steps adds."""

    def __init__(self, on, seed, values, room, repeats=1):
        self.on, self.xp, self.random = on, on.xp, random.Random(seed)
        self.values, self.room, self.repeats = list(values), room, repeats

    def inner(self, seed, values, repeats):
        return type(self)(self.on, seed, [*self.values, *values], self.room - 1, self.repeats * max(repeats, 1))

    def pick(self, least_rank=0):
        """The newer the likelier."""
        values = [x for x in self.values if x.ndim >= least_rank and x.size]
        return values[-1 - min(int(self.random.expovariate(0.3)), len(values) - 1)]

    def shaped(self, shape):
        same = [x for x in self.values if x.shape == shape]
        if same and self.random.random() < 0.85:
            return same[-1 - min(int(self.random.expovariate(0.7)), len(same) - 1)]
        x = self.pick().reshape(-1)
        if not shape:
            return x[self.random.randrange(len(x))] if self.random.random() < 0.5 else self.xp.sum(x, dtype="int32")
        return x[self.counting(int(np.prod(shape))) % len(x)].reshape(shape)

    def counting(self, count):
        return self.xp.arange(count, dtype="int32")

    def run(self, count):
        plain = (self.mix, self.mix, self.reduce, self.accumulate, self.move, self.gather, self.update, self.update)
        for _ in range(count):
            if self.room > 0 and self.random.random() < 0.25:
                self.nest()
            else:
                self.values.append(self.random.choice(plain)(self.pick(1) if self.random.random() < 0.3 else None))

    def nest(self):
        self.values += self.random.choice((self.counted, self.conditional, self.scanned, self.mapped, self.mapped))()

    def mix(self, x):
        x = self.pick() if x is None else x
        y, kind = self.shaped(x.shape[self.random.randint(0, x.ndim) :]), self.random.randrange(4)
        return (x * 3 + y, x ^ (y >> 1), x * y + 1, self.xp.where(x % 3 == 0, y, x - 7))[kind]

    def reduce(self, _):
        x = self.pick(1)
        axis, name = self.random.choice((None, 0, -1)), self.random.choice(("sum", "sum", "max", "argmin"))
        return getattr(self.xp, name)(x, axis=axis).astype("int32")

    def accumulate(self, _):
        x = self.pick(1)
        return self.xp.cumsum(x, axis=self.random.choice((0, -1)), dtype="int32")

    def move(self, x):
        x = self.pick(1) if x is None else x
        moves = (lambda: x[::-1], lambda: x.T, lambda: self.xp.roll(x, 1, -1), lambda: self.xp.sort(x[..., :9]))
        return self.random.choices(moves, (4, 4, 4, 1))[0]()

    def places(self, length):
        """One, a run of them, or scattered ones."""
        kind, count = self.random.randrange(4), self.random.randint(1, length)
        if kind < 2:
            return self.shaped(()) % length
        if kind == 2:
            return self.shaped(()) % (length - count + 1) + self.counting(count)
        return self.shaped((self.random.choice((2, 3, length)),)) % length

    def gather(self, x):
        x = self.pick(1) if x is None else x
        return x[self.places(len(x))]

    def update(self, x):
        x = self.pick(1) if x is None else x
        places = self.places(len(x))
        values = self.shaped((*places.shape, *x.shape[1:]))
        if self.random.random() < 0.4:
            return self.on.add_at(x, places, values)
        x = x.copy()
        x[places] = values
        return x

    def following(self, x):
        kind = self.random.randrange(12)
        if kind < 3 or not x.size:  # the same, another's, or a constant
            return x if kind == 0 else self.xp.full(x.shape, 5, dtype="int32") if kind == 1 else self.shaped(x.shape)
        if kind < 7 and x.ndim:
            result = self.random.choice((self.update, self.update, lambda x: x[::-1] + 1))(x)
        else:
            result = self.shaped(x.shape) if kind == 7 else x * 3 + self.shaped(x.shape) + self.shaped(())
        self.values.append(result)
        return result

    def states(self, count):
        """Their first values, and how each is stored."""
        first = [self.pick() if self.random.random() < 0.95 else self.counting(0) for _ in range(count)]
        return first, [self.random.choice(STORED) for _ in first]

    def all_following(self, state):
        return list(map(self.following, state))

    def loop(self, steps):
        """The first state, a step from a state and other values, and what reads a state."""
        seed, count = self.random.random(), self.random.choice((1, 1, 2, 2, 3, 3, 6))
        first, kinds = self.states(count)

        def step(state, given, outputs=0):
            state = read(state)
            scope = self.inner(seed, [*given, *state], steps)
            scope.run(scope.random.randint(0, 4))
            return list(map(_stored, scope.all_following(state), kinds)), [scope.pick() for _ in range(outputs)]

        def read(state):
            return [
                (x.real + x.imag * 3 if kind == "complex64" else x).astype("int32") for x, kind in zip(state, kinds)
            ]

        return list(map(_stored, first, kinds)), step, read

    def size(self, choices):
        return self.random.choice([x for x in choices if x * self.repeats <= 300 or x <= 2])

    def counted(self):
        lower, steps = self.random.randint(-2, 2), self.size((0, 1, 2, 3, 3, 4, 7))
        upper = lower + (self.shaped(()) % (steps + 2) - 1 if self.random.random() < 0.4 else steps)
        state, step, read = self.loop(steps)
        return read(self.on.fori_loop(lower, upper, lambda i, x: step(x, [i.astype("int32")])[0], state))

    def conditional(self):
        fuel, (state, step, read) = self.shaped(()) % 7, self.loop(3)

        def body(both):
            state, ys = step(both[1], [both[0]], 1)
            return both[0] - 1 - self.xp.sum(ys[0], dtype="int32") % 2, state

        fuel, state = self.on.while_loop(lambda both: both[0] > 0, body, (fuel, state))
        return [fuel, *read(state)]

    def rows(self, count):
        shapes = [self.pick().shape[-1:] for _ in range(self.random.randint(1, 2))]
        return [self.shaped((count, *shape)) for shape in shapes]

    def scanned(self):
        steps, outputs, reverse = self.size((0, 1, 2, 3, 5, 8)), self.random.randint(0, 2), self.random.random() < 0.4
        xs, (state, step, read) = self.rows(steps), self.loop(steps)
        state, ys = self.on.scan(lambda state, x: step(state, x, outputs), state, xs, reverse=reverse)
        return [*read(state), *ys]

    def mapped(self):
        seed, count = self.random.random(), self.size(ROWS)

        def row(*xs):
            scope = self.inner(seed, xs, count)
            scope.run(scope.random.randint(0, 1))
            known = len(scope.values)
            (scope.nest if scope.room > 0 else lambda: scope.values.extend(scope.counted()))()
            return [x for x in scope.values[known:] if x.ndim < 3][-3:] or [xs[0]]

        return list(self.on.vmap(row)(*self.rows(count)))


class Aliased(Scope):
    """Its loops' states have one shape. They start as one another, and become changed copies of one another."""

    def states(self, count):
        first = self.pick(1)
        return [self.random.choice((first, first, first * 3 + 1)) for _ in range(max(count, 2))], [None] * 6

    def all_following(self, state):
        sources, made = self.random.choice((state, state[:1], state[-1:])), []
        for _ in state:
            source = self.random.choice([*sources, *sources, *made])
            changes = (self.update, self.update, self.update, self.following, lambda x: x, lambda x: x[::-1])
            made.append(self.random.choice(changes)(source))
        return made


def _stored(x, kind):
    if kind in (None, "int8", "uint16", "int64"):
        return x.astype(kind or "int32")
    if kind == "complex64":
        return (x % 1021).astype(kind) + (x % 13).astype(kind) * 1j
    return x % 3 == 0 if kind == "bool" else (x % 1021).astype(kind)


def results(on, seed, room=2, kind=Scope):
    """What one program makes, and then its inputs, which it must leave as they were."""
    chosen, numbers = random.Random(seed), np.random.default_rng(seed)
    length, other = chosen.choice(LENGTHS), chosen.choice(LENGTHS[:6])
    shapes = chosen.sample([(), (length,), (length,), (other,), (other, length)], 5)
    inputs = [on.xp.asarray(numbers.integers(-999, 999, shape, "int32")) for shape in shapes]
    scope = kind(on, seed, inputs, room)
    for _ in range(chosen.choice((1, 1, 2))):
        scope.nest()
    scope.run(chosen.randint(0, 1))
    return [x for x in scope.values[len(inputs) : -1] if chosen.random() < 0.8] + scope.values[-1:] + inputs


def forcing(across):
    """A cost model under which a loop's kernel has that schedule, wherever it may."""
    return lambda kernel, device: (
        tc.roofline(kernel, device) + (bool(kernel.repeat) and kernel.schedule.across != across)
    )


WAYS = {
    "a row each": {"cost_model": forcing(True)},
    "shared rows": {"cost_model": forcing(False)},
    "replayed": {"disable": ["resident_loops"]},
}


def check(seed, way, room=2, kind=Scope):
    with np.errstate(over="ignore"):
        expected = results(Arrays, seed, room, kind)
    with tc.options(**WAYS[way]):
        got = tc.realize(results(Tensors, seed, room, kind))
    for place, (tensor, array) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_array_equal(tensor.numpy(), array, f"seed {seed}, {way}, result {place}", strict=True)
