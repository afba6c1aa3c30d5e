"""A jitted call has the effects of the plain call. Each program runs both ways, and must leave the same behind."""

import array as arrays
import collections
import contextvars
import dataclasses
import functools
import queue
import random
import threading
import types
import weakref

import numpy as np
import pytest

import tensorc as tc
from tensorc.tracing.reach import Reach

RATE, TABLE, STEPS = 0.5, np.arange(3.0), 0
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@pytest.fixture(autouse=True)
def _on_reference():
    with tc.options(device="reference"):
        yield


def plainly(x):
    """Values, and the types of the numbers and containers, as they are now."""
    if isinstance(x, (tc.Tensor, np.ndarray)):
        return str(x.dtype), x.tolist()
    if isinstance(x, (tuple, list, collections.deque)):
        return type(x).__name__, [plainly(y) for y in x]
    if isinstance(x, dict):
        return type(x).__name__, [(key, plainly(y)) for key, y in x.items()]
    return plainly(vars(x)) if hasattr(x, "__dict__") else (type(x), x)


@program
def attributes_are_rebound_written_added_and_deleted(jit):
    class Simulation:
        scale = 2.0

        def __init__(self):
            self.u, self.time, self.steps, self.old, self.losses = tc.arange(5.0), 0.0, 0, "gone", []
            self.inner = self.u[1:-1]
            self.itself = self

        @property
        def energy(self):
            return (self.u * self.u).sum() * self.scale

        @jit
        def step(self, dt):
            self.inner += dt * self.u[:-2]
            self.itself.time += dt
            self.steps += 1
            self.last = self.u * 2
            self.losses.append(self.energy)
            if hasattr(self, "old"):
                del self.old
            return self

    first, second = Simulation(), Simulation()
    for turn, x in enumerate([first, first, second, first]):
        Simulation.scale = 2.0 + turn // 2
        yield x.step(0.25 * turn) is x, x.u, x.inner, x.time, x.steps, x.last, x.losses, hasattr(x, "old")


@program
def dataclasses_go_in_and_come_out(jit):
    @dataclasses.dataclass(frozen=True, slots=True)
    class State:
        x: tc.Tensor
        time: float
        name: str = "a"

    step, state = jit(lambda s: dataclasses.replace(s, x=s.x + s.time, time=s.time + 1)), State(tc.ones(2), 0.5)
    for _ in range(3):
        state = step(state)
        yield type(state) is State, state.x, state.time, state.name


@program
def containers_keep_their_types_and_take_changes(jit):
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    @jit
    def step(named, counts, window, spare):
        named.w = named.w * 2
        counts["calls"] += 1
        window.append(named["w"] + 1)
        spare.pop()
        return named, collections.OrderedDict(b=1, a=named.w)

    named, counts, window = Attributes(w=tc.ones(1)), collections.defaultdict(int), collections.deque(maxlen=2)
    for _ in range(4):
        spare = [1, 2.0]
        same, made = step(named, counts, window, spare)
        yield same is named, named, counts, window, spare, made


@program
def globals_and_closures_are_read_anew(jit):
    global RATE
    weights, settings, bias = tc.ones(3), {"power": 2, "mode": "up"}, tc.zeros(3)
    holder = types.SimpleNamespace(shift=1.0)

    def helper(x):
        return x * RATE + TABLE + holder.shift

    function = jit(lambda x: helper(x) ** settings["power"] * weights * (1 if settings["mode"] == "up" else -1) + bias)
    RATE, TABLE[:] = 0.5, [0, 1, 2]
    for turn in range(3):
        yield function(tc.ones(3))
        RATE = RATE + 1
        yield function(tc.ones(3))
        TABLE[turn] = 7
        yield function(tc.ones(3))
        weights[turn] = -1
        yield function(tc.ones(3))
        bias = bias + 1
        settings["power"], settings["mode"], holder.shift = turn + 1, ["up", "down"][turn % 2], 3.0 * turn
        yield function(tc.ones(3))


@program
def a_changed_function_default_or_partial_is_noticed(jit):
    activation, table = tc.sin, [1.0, 2.0]
    inner = functools.partial(lambda x, items, more=table: activation(x) * items[0] * len(more), items=table)
    function = jit(lambda x: tc.grad(lambda y: inner(y).sum())(x))
    yield function(tc.ones(1))
    activation = tc.exp
    yield function(tc.ones(1))
    table[0] = 5.0
    yield function(tc.ones(1))
    table.append(0.0)
    yield function(tc.ones(1))


@program
def writes_to_the_outside_are_repeated(jit):
    global STEPS
    STEPS, total, state, log, counts = 0, tc.zeros(2), {"x": tc.ones(2)}, [], np.zeros(2)
    last = None

    @jit
    def step(x):
        global STEPS
        nonlocal last
        STEPS += 1
        total[STEPS % 2] += x.sum()
        state["x"] = state["x"] * 2
        counts[0] += 1
        last = x + STEPS
        log.append(last.sum())

    for turn in range(5):
        step(tc.full(2, turn * 1.0))
        yield STEPS, total, state, log, last, counts


@program
def arguments_that_share_memory_see_each_others_writes(jit):
    @jit
    def step(a, b):
        a += 1
        return a * b

    x, y = tc.arange(5.0), tc.arange(5.0)
    for a, b in [(x, y), (x, x), (x[1:], x[:-1]), (x, y), (x[:2], x[3:]), (x, x.copy())]:
        yield step(a, b), x, y


@program
def an_argument_that_is_also_a_global_is_one_object(jit):
    shared, mode, other = tc.ones(2), types.SimpleNamespace(), types.SimpleNamespace()

    @jit
    def step(x, choice):
        x += 1
        return shared * (2 if choice is mode else 3)

    for x, choice in [(tc.ones(2), other), (shared, other), (shared, mode), (tc.ones(2), mode), (shared[:], other)]:
        yield step(x, choice), shared


@program
def a_method_that_is_kept_in_an_attribute_sees_its_object(jit):
    class Model:
        def __init__(self, w):
            self.w = tc.full(2, w)
            self.apply = lambda x: x * self.w

        @jit
        def step(self, x):
            self.w = self.w + 1
            return self.apply(x)

    models = Model(1.0), Model(10.0)
    for turn in range(6):
        yield models[turn % 2].step(tc.ones(2)), models[0].w, models[1].w


@program
def an_attribute_that_is_named_only_at_run_time_is_read(jit):
    reader = jit(lambda x, name: x.__getattribute__(name) * tc.ones(1))
    x = types.SimpleNamespace(a=1.0, b=2.0)
    for turn in range(3):
        x.a += turn
        yield reader(x, "a"), reader(x, "b")


@program
def arrays_are_written_in_place(jit):
    @jit
    def step(holder, array):
        holder.u[1:] += array[:-1]
        array[0] = -1
        holder.u, holder.v = holder.v, holder.u

    holder, array = types.SimpleNamespace(u=np.ones(3), v=np.zeros(6)[::2]), np.arange(6.0)[::-2]
    for _ in range(3):
        step(holder, array)
        yield holder, type(holder.u), array


@program
def numbers_stay_pythons(jit):
    step, weights, count = jit(lambda w, n: (w * 2**-n, n + 1, n / 2, n > 1, 2**n, 7)), tc.ones(1, tc.float32), 0
    for _ in range(3):
        weights, count, *rest = step(weights, count)
        yield weights, count, rest
    yield step(weights, 80)[4]


@program
def equal_keys_of_other_types_are_apart(jit):
    scale = jit(lambda terms: [x * key for key, x in terms.items()])
    for key in (1, 1.0, True, 0.0, -0.0):
        yield repr(scale({key: tc.ones(1, tc.int8)})[0])


@program
def a_jitted_function_inside_another_writes_through(jit):
    inner = jit(lambda x, state: (x.fill(3), state.update(n=state["n"] + 1)))
    outer, x, state = jit(lambda x, state: inner(x[1:], state)), tc.zeros(3), {"n": 0}
    for _ in range(2):
        outer(x, state)
        yield x, state


@program
def identities_are_the_callers(jit):
    weights, momenta = [tc.ones(2), tc.ones(2)], {}
    frozen = {id(weights[0])}

    @jit
    def step(parameters):
        for p in parameters:
            if id(p) not in frozen:
                momenta[id(p)] = momenta.get(id(p), 0.0) * 0.5 + p
                p -= momenta[id(p)] / 4
        return parameters[0] is parameters[1], parameters[0] is weights[0]

    spare = tc.ones(2)
    for given in (weights, weights[::-1], [spare, spare], [spare, weights[1]], weights):
        yield step(given), weights, spare, len(momenta)


@program
def state_behind_pythons_own_objects_is_read_anew(jit):
    class Parent:
        scale = 1.0

    class Child(Parent):
        def __init__(self):
            self.made = values[0]

        def again(self):
            return type(self)()

    values, local, variable = arrays.array("d", [1]), threading.local(), contextvars.ContextVar("rate", default=1.0)
    child, table, chain = Child(), {"a": 1.0}, collections.ChainMap({}, {"k": 1.0})
    weak, view, cached, local.x = weakref.proxy(child), table.values(), functools.cache(lambda: {"k": 1.0}), 1.0

    @jit
    def read(x):
        return x * tc.asarray(
            [child.again().made, local.x, variable.get(), weak.scale, *view, chain["k"], cached()["k"]]
        )

    changes = "values[0] = 2", "local.x = 3", "variable.set(4)", "Child.scale = 5", "table['a'] = 6", "chain['k'] = 7"
    for change in ("", "", *changes, "cached()['k'] = 8", "variable.set(9)", "local.x = 10"):
        exec(change, locals())
        yield read(tc.ones(1))


@program
def an_error_of_a_number_may_be_caught(jit):
    @jit
    def scale(x, n):
        try:
            return x * (1 / n)
        except ZeroDivisionError:
            return x * 0

    for n in (0, 2, 0, 4):
        yield scale(tc.ones(1), n)


@program
def an_array_that_is_written_and_returned_stays_one(jit):
    step = jit(lambda u: u.__iadd__(1))
    u = first = np.zeros(2)
    for _ in range(3):
        u = step(u)
        yield first, u


@program
def a_log_may_have_two_names(jit):
    class Logger:
        def __init__(self, log):
            self.log = self.seen = log

        def note(self, x):
            self.log.append(x)

    shared, x = [], tc.ones(1)
    first, second = Logger(shared), Logger(shared)
    both, counting = jit(lambda a, b: (a.note(1), b.note(2), a.note(3))), jit(lambda a: a.note(x) or x * len(a.seen))
    for _ in range(2):
        yield both(first, second), counting(first), shared


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_as_the_plain_call(run):
    assert list(map(plainly, run(tc.jit))) == list(map(plainly, run(lambda function: function)))


def test_what_changes_is_traced_twice_at_most(capsys):
    class Trainer:
        def __init__(self):
            self.w, self.steps, self.history, self.batches = tc.ones(2), 0, [], iter(range(99))
            self.logs, self.update = collections.defaultdict(list, losses=[]), self.decay

        def decay(self):
            self.w *= 0.5

        @tc.jit
        def step(self, x):
            print("traced")
            self.w, self.steps = self.w - rate * x * bias[self.steps % 2], self.steps + 1
            self.logs["losses"].append(self.w.sum())
            self.update()

    trainer, bias = Trainer(), tc.ones(2)
    for turn in range(8):
        rate = 0.1 * turn
        bias += 1
        trainer.history.append(next(trainer.batches))
        trainer.step(tc.ones(2))
    assert capsys.readouterr().out.count("traced") == 2 and len(trainer.logs["losses"]) == 8


def test_a_new_index_or_start_is_no_new_trace(capsys):
    @tc.jit
    def step(x, i):
        print("traced")
        x[i, :] = x[i - 1] + 1
        x[i : i + 2, 0] *= 2

    x, expected = tc.zeros((8, 2)), np.zeros((8, 2))
    for i in range(1, 6):
        step(x, i)
    assert capsys.readouterr().out == "traced\n"
    for i in range(1, 6):
        step.__wrapped__(expected, i)
    assert x.tolist() == expected.tolist()
    with pytest.raises(IndexError, match="8"):
        step(x, 8)


def test_an_array_from_outside_serves_numpy_or_a_traced_index():
    table = np.arange(4.0)
    lookup, solve = tc.jit(lambda i: table[i]), tc.jit(lambda x: x * float(np.linalg.norm(table[:2])))
    for _ in range(3):
        table[:2] += 1
        assert lookup(tc.asarray([1, 3])).tolist() == [table[1], 3]
        assert solve(tc.ones(1)).item() == np.linalg.norm(table[:2])


def test_a_failed_trace_changes_nothing():
    state, total = {"x": 1}, tc.zeros(2)

    def fails(x):
        state["x"], total[0] = x, x.sum()
        raise KeyError("late")

    with pytest.raises(KeyError, match="late"):
        tc.jit(fails)(tc.ones(2))
    assert (state, total.tolist()) == ({"x": 1}, [0, 0])


def test_overlapping_arrays_are_refused_only_if_one_is_written():
    array = np.arange(4.0)
    assert tc.jit(lambda a, b: a + b)(array[1:], array[:-1]).tolist() == [1, 3, 5]
    tc.jit(lambda a, b: a.__iadd__(b))(array[::2], array[1::2])
    with pytest.raises(tc.TraceError, match="shares its memory"):
        tc.jit(lambda a, b: a.__iadd__(b))(array[1:], array[:-1])
    assert array.tolist() == [1, 1, 5, 3]


RNG, OLD_RNG, ITEMS = np.random.default_rng(0), np.random.RandomState(0), iter(range(9))
BATCHES = queue.Queue()
TRACERS = {
    "jit": lambda f: tc.jit(f)(tc.ones(2)),
    "vmap": lambda f: tc.vmap(f)(tc.ones(2)),
    "loop": lambda f: tc.fori_loop(0, 2, lambda i, x: f(x), tc.ones(2)),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x + RNG.normal(), "RNG"),
        (lambda x: x + OLD_RNG.rand(), "OLD_RNG"),
        (lambda x: x + np.random.rand(), "numpy.random"),
        (lambda x: x + np.random.default_rng().normal(), "without a seed"),
        (lambda x: x + random.random(), "random"),
        (lambda x: x + next(ITEMS), "ITEMS"),
        (lambda x: x + BATCHES.get(), "BATCHES"),
    ],
)
def test_a_draw_on_the_host_is_refused_by_name(function, name, tracer):
    with pytest.raises(tc.TraceError, match=name):
        TRACERS[tracer](function)


def test_a_generator_that_is_seeded_inside_is_a_constant():
    assert (
        tc.jit(lambda x: x * np.random.default_rng(1).random())(tc.ones(1)).item() == np.random.default_rng(1).random()
    )


@pytest.mark.parametrize("tracer", ["vmap", "loop"])
def test_a_body_that_changes_the_outside_is_refused_by_name(tracer):
    state, array, tensor = {"key": tc.random.key(1)}, np.zeros(1), tc.zeros(2)
    view = tensor[1:]

    def draws(x):
        state["key"], own = tc.random.split(state["key"])
        return x + tc.random.uniform(own)

    for body, name in [
        (draws, r"state\['key'\]"),
        (lambda x: array.fill(1) or x, "array"),
        (lambda x: view.fill(1) or x, "view"),
    ]:
        with pytest.raises(tc.TraceError, match=name):
            TRACERS[tracer](body)
    assert (array[0], tensor.tolist(), state["key"].tolist()) == (0, [0, 0], tc.random.key(1).tolist())


def test_a_write_to_the_outside_under_grad_takes_effect():
    running = tc.zeros(2)

    def loss(x):
        running[1] += (x * x).sum()
        return running.sum()

    assert tc.grad(loss)(tc.asarray([1.0, 2.0])).tolist() == [2, 4] and running.tolist() == [0, 5]


def test_objects_pass_through_the_transformations():
    @dataclasses.dataclass
    class Layer:
        w: tc.Tensor
        b: float
        activation: object = tc.square
        heads: int = 2

    layer = Layer(tc.asarray([1.0, 2.0]), 3.0)
    slope = tc.grad(lambda p: (p.activation(p.w) * p.b).sum())(layer)
    assert (slope.w.tolist(), slope.b.item(), slope.activation) == ([6, 12], 5, tc.square)
    with pytest.raises(tc.TraceError, match=r"Layer\.w"):
        tc.grad(lambda p: p.w.fill(0) or p.b)(layer)
    last = tc.fori_loop(0, 2, lambda i, p: Layer(p.w * p.b, p.b + 1), layer)
    assert (last.w.tolist(), last.b.item()) == ([12, 24], 5)


def test_cache_graph_reads_its_closure_anew_and_writes_its_arguments():
    rate, x = 2.0, tc.ones(2)
    scale, clear = tc.cache_graph(lambda x: x * rate), tc.cache_graph(lambda x: x[:1].fill(0))
    before, rate = scale(x), 3.0
    clear(x)
    assert (before.tolist(), scale(x).tolist()) == ([2, 2], [0, 3])


def test_a_torch_tensor_is_an_array():
    torch = pytest.importorskip("torch")
    given, outside = torch.ones(3), torch.ones(3)

    @tc.jit
    def step(x):
        x[0] += 1
        return x * tc.asarray(outside)

    for turn in range(3):
        outside += 1
        assert step(given).tolist() == (given * outside).tolist() and given[0] == turn + 2


def test_a_bad_index_leaves_the_arguments_whole():
    x = tc.zeros(3, device="cpu")
    with pytest.raises(IndexError):
        tc.jit(lambda x, i: x.__setitem__(i, 5))(x, tc.asarray([7], device="cpu"))
    assert x.tolist() == [0, 0, 0]


def test_naming_a_large_library_does_not_walk_all_of_it():
    torch = pytest.importorskip("torch")
    assert len(Reach([lambda x: torch.nn.functional.pad(x, (1, 1)).unfold(0, 1, 1)]).reached) < 5000
