"""Where a user's rule matches, and where it does not. Most rules here are false, so that a match shows."""

import dataclasses
import functools
import itertools
import threading

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.interpret import evaluate
from tensorc.passes.manager import PassManager

VALUES = np.array([[0.25, 0.5, 1.5], [2.0, 3.0, 0.75]])


def marked(x):
    return tc.sqrt(x) + 7


def spelled(x):
    return tc.log(2 + x)


MARK = tc.rewrite(spelled, marked, name="mark")


def after(rule, *tensors):
    """The reference's values of the graph that the rule leaves. It compiles nothing."""
    with tc.options(suggesters=[rule]) as options:
        graph = PassManager(tensors[0].device.target, options).run("program", tc.Graph(tuple(x.node for x in tensors)))
    leaves = [x for x in graph.nodes() if x.kind in ("input", "scalar")]
    return evaluate(
        graph.outputs, {x: x.attr.read(x.shape, x.dtype) if x.kind == "input" else x.attr.value for x in leaves}
    )


def applies(rule, *tensors):
    with tc.options(suggesters=[rule]):
        return rule.name in tc.compile(*tensors).applied


PROGRAMS = {
    "fori_loop": lambda f, x: tc.fori_loop(0, 3, lambda i, s: f(s) * x, x),
    "invariant": lambda f, x: tc.fori_loop(0, 3, lambda i, s: s + f(x), x),
    "nested": lambda f, x: tc.fori_loop(0, 2, lambda i, s: tc.fori_loop(0, 2, lambda j, t: f(t + s), x), x),
    "condition": lambda f, x: tc.while_loop(lambda s: tc.sum(f(s)) < 56, lambda s: s * 50, x),
    "scan": lambda f, x: tc.scan(lambda s, row: (f(s + row), f(row)), x[0], x)[1],
    "vmapped loop": lambda f, x: tc.vmap(lambda r: tc.while_loop(lambda s: s[0] < 9, lambda s: s + f(s), r))(x),
    "vmap": lambda f, x: tc.vmap(f, in_axes=1)(x),
    "combine": lambda f, x: tc.associative_scan(lambda a, b: f(a) + b, x[:, :2]),
    "reduce": lambda f, x: tc.reduce(lambda a, b: a + f(b) * 0 + f(b), x[:, :1], 0.0),
    "value of a gradient": lambda f, x: tc.value_and_grad(lambda y: tc.sum(f(y)))(x)[0],
    "in a gradient": lambda f, x: tc.grad(lambda y: tc.sum(y * f(x)))(x),
    "broadcast": lambda f, x: f(x[0]) * x,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_rule_gives_what_its_replacement_would_have(name):
    x = tc.asarray(VALUES, device="reference")
    expected = PROGRAMS[name](marked, x).numpy()
    assert not np.allclose(expected, PROGRAMS[name](spelled, x).numpy())
    np.testing.assert_allclose(after(MARK, PROGRAMS[name](spelled, x))[0], expected)


def test_loops_and_combine_functions_are_rewritten_on_a_device_whatever_ran_before():
    def program(f, x):
        return tc.stack([PROGRAMS["fori_loop"](f, x)[:, :2], PROGRAMS["combine"](f, x)])

    with tc.options(suggesters=[MARK]):
        program(lambda x: tc.log(3 + x), tc.asarray(VALUES, device="cpu")).numpy()
        found = program(spelled, tc.asarray(VALUES, device="cpu")).numpy()
    np.testing.assert_allclose(found, program(marked, tc.asarray(VALUES, device="reference")).numpy())


def test_a_match_may_lie_partly_outside_a_loop():
    rule = tc.rewrite(lambda a, b: tc.exp(a) * b, lambda a, b: a - b, name="across")
    x = tc.asarray(VALUES, device="reference")
    (found,) = after(rule, tc.fori_loop(0, 3, lambda i, s: s * tc.exp(x), x * 3))
    np.testing.assert_allclose(found, VALUES - 3 * VALUES)


def test_a_rule_does_not_match_what_the_compiler_builds():
    rule = tc.rewrite(lambda a, b: a + b, lambda a, b: a - b, name="add")
    x = tc.asarray(np.ones(1 << 22, np.int32))
    assert not applies(rule, tc.sum(x), tc.cumsum(x), tc.argmax(x))


def test_an_argument_of_jit_is_no_constant_and_the_reference_runs_no_passes():
    function = tc.jit(lambda x, c: tc.log(c + x) - tc.log(2 + x * c))
    with tc.options(suggesters=[MARK]):
        found = function(tc.asarray(VALUES, device="cpu"), 2.0).numpy()
        plain = spelled(tc.asarray(VALUES, device="reference")).numpy()
    np.testing.assert_allclose(found, np.log(2 + VALUES) - np.sqrt(2 * VALUES) - 7)
    np.testing.assert_allclose(plain, np.log(2 + VALUES))


def test_broadcast_constants_and_parameters_that_the_replacement_drops():
    x = tc.asarray(VALUES, device="reference")
    twos = tc.full((2, 3), 2.0, device="reference")
    for found in after(MARK, tc.log(twos + x[0]), tc.log(x[0] + tc.broadcast_to(twos[0], (2, 3)))):
        np.testing.assert_allclose(found, np.sqrt(VALUES[[0, 0]]) + 7)
    cancel = tc.rewrite(lambda a, b: (a + b) - b, lambda a, b: a, name="cancel")
    row, number = after(cancel, (x[0] * 1e-30 + x) - x, (1e-30 + x) - x)
    assert np.array_equal(row, VALUES[[0, 0]] * 1e-30) and np.array_equal(number, np.full((2, 3), 1e-30))


def test_order_matters_only_where_operands_do_not_commute():
    x = tc.asarray(VALUES)
    assert applies(tc.rewrite(lambda x: tc.maximum(x, 0), tc.abs), tc.maximum(0, x))
    assert not applies(tc.rewrite(lambda x: x - 1, tc.abs), 1 - x)
    assert not applies(tc.rewrite(lambda x: x.astype(tc.float32), tc.negative), tc.asarray(VALUES, tc.float32) + 1)


def test_a_condition_reads_constants_and_never_data():
    rule = tc.rewrite(lambda x, c: x / c, lambda x, c: x * 0.5, name="halve", when=lambda x, c: c.ndim == 0 and c == 2)
    x = tc.asarray(VALUES)
    assert [applies(rule, x / divisor) for divisor in (2, 3, tc.realize(tc.asarray(1.0) + 1))] == [True, False, False]


def test_a_rule_goes_on_through_a_deep_graph_and_may_build_a_loop():
    x = tc.asarray(VALUES, device="reference")
    deep = x
    for _ in range(1200):
        deep = tc.sin(deep)
    sink = tc.rewrite(lambda x: -tc.sin(x), lambda x: tc.sin(-x), name="sink")
    np.testing.assert_allclose(after(sink, -deep)[0], -deep.numpy())
    newton = tc.rewrite(tc.sqrt, lambda x: tc.fori_loop(0, 9, lambda i, r: (r + x / r) / 2, x), name="newton")
    np.testing.assert_allclose(after(newton, tc.sqrt(x))[0], np.sqrt(VALUES))


class Visitor(tc.Suggester):
    name, subjects = "visitor", (tc.Graph,)

    def __init__(self, visit):
        self.visit = visit

    def suggest(self, graph, target):
        yield tc.Suggestion("visit", lambda: tc.map_graph(graph, self.visit))


def test_a_subclass_changes_a_graph_with_tensor_code():
    def visit(op):
        if op.name == "max" and op.producer(0).name == "exp":
            return tc.min(op.producer(0).operands[0], axis=op.axes)

    x = tc.asarray(VALUES, device="reference")
    changed, kept = after(Visitor(visit), tc.max(tc.exp(x), axis=1), tc.max(x, axis=0))
    assert np.array_equal(changed, VALUES.min(1)) and np.array_equal(kept, VALUES.max(0))


class Endless(tc.Suggester):
    name = "endless"

    def suggest(self, subject, target):
        return itertools.repeat(tc.Suggestion("again", lambda: subject))


def test_passes_that_never_settle_are_stopped_after_little_work():
    calls = itertools.count()

    def counted(function):
        return lambda x: [function(x), next(calls)][0]

    large = tc.asarray(VALUES)
    for _ in range(300):
        large = tc.exp(large) + large
    groups = [
        [tc.rewrite(tc.exp, counted(lambda x: tc.exp(x) * 1), name="itself")],
        [tc.rewrite(tc.exp, counted(lambda x: tc.exp(x / 2) * tc.exp(x / 3)), name="doubles")],
        [tc.rewrite(tc.exp, counted(tc.sin), name="there"), tc.rewrite(tc.sin, counted(tc.exp), name="back")],
        [tc.rewrite(tc.exp, counted(lambda x: tc.sin(-x)), name="to"), tc.rewrite(tc.sin, tc.exp, name="fro")],
        [Endless()],
    ]
    for group in groups:
        with tc.options(suggesters=group), pytest.raises(tc.SuggesterError, match=f"{group[0].name}.*never settled"):
            tc.compile(large)
    assert next(calls) < 8000


def test_a_failed_pass_leaves_a_warm_function_sound():
    function = tc.jit(spelled)
    x = tc.asarray(VALUES, device="cpu")
    expected = function(x).numpy()
    broken = Visitor(lambda op: op.result.astype(tc.float32) if op.name == "log" else None)
    for _ in range(2):
        with tc.options(suggesters=[broken]), pytest.raises(tc.SuggesterError, match=r"visitor.*float64.*float32"):
            function(x)
    assert np.array_equal(function(x).numpy(), expected)


def test_a_block_holds_in_its_own_thread_alone():
    @dataclasses.dataclass
    class Unhashable(Visitor):
        visit: object

    seen = []

    def look():
        seen.append("visitor" in tc.compile(tc.exp(tc.asarray(VALUES))).applied)

    with tc.options(suggesters=Unhashable(lambda op: op.operands[0] if op.name == "exp" else None)):
        assert np.array_equal(tc.jit(tc.exp)(tc.asarray(VALUES, device="cpu")).numpy(), VALUES)
        look()
        (thread := threading.Thread(target=look)).start()
        thread.join()
        with tc.options(disable="visitor"):
            look()
    look()
    assert seen == [True, False, False, False]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"disable": ["tilling"]}, ValueError, "'tilling'.*'tiling'"),
        ({"suggesters": [Visitor]}, TypeError, "instance"),
        ({"cost_model": "fast"}, TypeError, "cost_model is a function"),
        ({"tune": "yes"}, TypeError, "True or False"),
        ({"search": "random"}, ValueError, "greedy, beam"),
        ({"tuning": True}, TypeError, "'tuning'.*tune"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message), tc.options(**options):
        pass


def test_a_name_is_any_text_and_unnamed_rules_do_not_collide():
    rule = tc.rewrite(spelled, marked, name="*/ \n#error <b>")
    with tc.options(suggesters=[rule]):
        program = tc.compile(spelled(tc.asarray(VALUES)))
    assert rule.name in program.applied and "#error" not in program.source
    assert len({tc.rewrite(tc.exp, lambda x: x).name for _ in range(2)}) == 2


def test_the_checker_passes_true_rules_and_fails_false_or_idle_ones():
    check = tc.testing.check_suggester
    check(tc.rewrite(lambda a, b: ~a & ~b, lambda a, b: ~(a | b)))
    with pytest.raises(AssertionError, match=r"'root'.*differs from the reference's.*inputs there are -"):
        check(tc.rewrite(lambda x: tc.sqrt(x * x), lambda x: x, name="root"))
    with pytest.raises(AssertionError, match="'mark' does not apply"):
        check(MARK, tc.exp, (4,))
    with pytest.raises(TypeError, match="needs a function"):
        check(Endless())
    with pytest.raises(ValueError, match="runs no passes"):
        check(MARK, device="reference")


def test_a_pattern_that_uses_its_values_many_times_matches_at_once():
    def newton(x, commuted=False):
        for _ in range(12):
            x = (2 - x * x) * x if commuted else x * (2 - x * x)
        return x

    x = tc.asarray(VALUES, device="reference")
    (found,) = after(tc.rewrite(newton, marked), newton(x, commuted=True))
    np.testing.assert_allclose(found, np.sqrt(VALUES) + 7)


def test_a_parameter_may_be_an_index():
    rule = tc.rewrite(lambda a, at: tc.nextafter(a, a)[at], lambda a, at: a[at])
    x = tc.asarray(VALUES)
    assert applies(rule, tc.nextafter(x, x)[tc.asarray([1, 0, 1])])
    tc.testing.check_suggester(rule, trials=1)


def test_a_pattern_that_needs_certain_sizes_is_given_shapes():
    def pattern(x):
        return tc.sum(tc.reshape(x, (-1, 5)))

    with pytest.raises(ValueError, match="give `shapes`"):
        tc.rewrite(pattern, tc.sum)
    rule = tc.rewrite(pattern, tc.sum, shapes=[(10,)])
    assert applies(rule, pattern(tc.asarray(np.ones((3, 20)))))
    tc.testing.check_suggester(rule, trials=1)


def test_a_rule_is_not_made_of_other_arrays():
    x = tc.asarray(np.zeros(6))
    for other in (x, np.ones(6)):
        with pytest.raises(ValueError, match="not of other tensors"):
            tc.rewrite(functools.partial(tc.add, other), tc.abs)
    with pytest.raises(tc.SuggesterError, match="not of other tensors"):
        applies(tc.rewrite(tc.exp, lambda a: a + x), tc.exp(x))
    with pytest.raises(ValueError, match="compute something else in each result"):
        tc.rewrite(lambda a: (a + 1, a), tc.abs)


def test_the_checker_does_not_blame_a_pass_for_another():
    rule = tc.rewrite(lambda x: tc.exp(x) - 1, tc.expm1)
    with tc.options(suggesters=[MARK]):
        tc.testing.check_suggester(rule, lambda x: spelled(tc.exp(x) - 1), (5,), trials=1)


def test_a_pass_may_compute_with_tensors_itself():
    class Counting(tc.Suggester):
        name = "counting"

        def suggest(self, subject, target):
            yield tc.Suggestion(f"the total is {tc.sum(tc.asarray(VALUES)).item()}")

    with tc.options(suggesters=[Counting()]):
        assert "the total is 8.0" in tc.compile(tc.exp(tc.asarray(VALUES))).explain()


def test_a_pass_stands_for_its_name():
    x = tc.asarray(VALUES)
    tc.unregister_suggester(tc.register_suggester(MARK))
    assert "mark" not in tc.compile(spelled(x)).applied
    with tc.options(suggesters=[MARK], disable=[MARK]):
        assert "mark" not in tc.compile(spelled(x)).applied
