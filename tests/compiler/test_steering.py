"""Passes that replace several results, force a fusion or apply once, and what `explain()` says when one does not."""

import re

import numpy as np
import pytest

import tensorc as tc
from examples.merge_products import MergeProducts, three_products
from tensorc.cli import main
from tensorc.ir.interpret import evaluate
from tensorc.ir.walk import walk
from tensorc.passes.manager import PassManager

RANDOM = np.random.default_rng(0)
X, A, B, C = (RANDOM.normal(0, 0.5, shape).astype(np.float32) for shape in ((9, 8), (8, 8), (8, 8), (8, 5)))
VARIES = """
import tensorc as tc

with tc.options(suggesters=[tc.rewrite(tc.sinh, lambda x: tc.sinh(x) + x, name="doubled", once=True)]):
    for factor in (2.5, 3.5):
        (tc.sinh(tc.asarray([1.0, 2.0], device="cpu")) / factor).numpy()
"""


def tensors(*arrays, device="reference"):
    return [tc.asarray(x, device=device) for x in arrays]


def after(rule, y, phase="program"):
    """The value and the graph that a pass leaves. It compiles nothing."""
    with tc.options(suggesters=[rule]) as options:
        graph = PassManager(y.device.target, options).run(phase, tc.Graph((y.node,)))
    leaves = [x for x in graph.nodes() if x.kind in ("input", "scalar")]
    values = {x: x.attr.read(x.shape, x.dtype) if x.kind == "input" else x.attr.value for x in leaves}
    return evaluate(graph.outputs, values)[0], graph


def products(roots):
    return sum(products(x.attr.roots) if x.kind == "loop" else x.kind == "contract" for x in walk(roots))


def notes(suggester, y, **options):
    with tc.options(suggesters=[suggester], **options):
        return "\n".join(re.findall(rf"note +{suggester.name}: (.*)", tc.compile(y, target="c").explain()))


class Visitor(tc.Suggester):
    name, subjects = "visitor", (tc.Graph,)

    def __init__(self, visit, **attributes):
        vars(self).update(attributes, visit=visit)

    def suggest(self, graph, target):
        yield tc.Suggestion("visit", lambda: tc.map_graph(graph, self.visit))


def gated(x, a, b, c):
    return tc.tanh(x @ a) * (x @ b) + tc.sum(x @ c)


PROGRAMS = {
    "plain": (gated, 1),
    "two layers": (lambda x, *w: gated(gated(x, *w), *w), 2),
    "batched": (lambda x, *w: tc.vmap(lambda row: gated(row, *w))(x.reshape(3, 3, 8)), 1),
    "loop": (lambda x, *w: tc.fori_loop(0, 3, lambda i, s: gated(s, *w) / 9, x), 1),
    "transposed": (lambda x, a, b, c: gated(x[::-1], a.T, b[:, ::-1], c), 1),
    "dependent": (lambda x, a, b, c: gated(x, a, tc.tanh(x @ a)[:8], c), None),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("merge", [three_products, MergeProducts()], ids=lambda each: each.name)
def test_products_that_share_an_operand_become_one(merge, name):
    (function, count), inputs = PROGRAMS[name], tensors(X, A, B, C)
    value, graph = after(merge, function(*inputs), merge.phase)
    np.testing.assert_allclose(value, function(*inputs).numpy(), rtol=1e-4, atol=1e-5)
    assert products(graph.outputs) == (count or (3 if merge is three_products else 2))


def test_results_of_different_kinds_match_in_any_order_and_are_checked():
    rule = tc.rewrite(lambda x: (tc.sin(x), tc.cos(x)), lambda x: (x + 1, x + 2))
    (x,) = tensors(X)
    np.testing.assert_allclose(after(rule, tc.cos(x) / tc.sin(x) + tc.sin(-x))[0], (X + 2) / (X + 1) - np.sin(X), 1e-5)
    tc.testing.check_suggester(tc.rewrite(lambda x: (-x, x - 1), lambda x: (0 - x, -1 + x)), None, (5,), trials=1)
    with pytest.raises(tc.SuggesterError, match="pattern has 2 results, and its replacement 1"):
        after(tc.rewrite(lambda x: (tc.sin(x), tc.cos(x)), tc.abs), tc.sin(x) + tc.cos(x))


def test_an_operation_knows_its_operands_and_its_readers_as_the_graph_now_stands():
    seen = {}

    def visit(op):
        seen[op.name] = [x.name for x in op.readers()], op.is_output, op.operands[0] is op.operands[-1]
        return tc.cos(op.operands[0]) if op.name == "sin" else None

    (x,) = tensors(X)
    y = tc.exp(tc.sin(x))
    after(Visitor(visit), y * y - tc.sum(y))
    assert seen["cos"] == (["exp"], False, True) and seen["exp"][0] == ["multiply", "sum"]
    assert seen["multiply"] == (["subtract"], False, True) and seen["subtract"] == ([], True, False)


def test_replacing_several_without_end_is_stopped():
    def visit(op):
        return {op: tc.exp(-op.operands[0]), op.readers()[0]: op.readers()[0].result + 0} if op.name == "exp" else None

    with pytest.raises(tc.SuggesterError, match=r"never settled.*once=True"):
        after(Visitor(visit), tc.sin(tc.exp(*tensors(X))))


def rounded(w):
    return tc.round(w * 4) / 3


QUANTISE = tc.rewrite(lambda x, w: x @ w, lambda x, w: x @ rounded(w), name="quantise", once=True)


def test_a_pass_may_apply_once_and_sees_a_products_operands_as_written():
    x, a, b = tensors(X, A, B)
    expected = tc.tanh(x @ rounded(a.T)) @ rounded(b)
    visitor = Visitor(lambda op: op.operands[0] @ rounded(op.operands[1]) if op.name == "contract" else None, once=True)
    for each in (QUANTISE, visitor):
        np.testing.assert_allclose(after(each, tc.tanh(x @ a.T) @ b)[0], expected.numpy(), atol=1e-6)
        looped = after(each, tc.fori_loop(0, 2, lambda i, s: s @ a, x))[0]
        np.testing.assert_allclose(looped, (x @ rounded(a) @ rounded(a)).numpy(), atol=1e-6)
    shapes = set()
    probe = tc.rewrite(tc.matmul, tc.matmul, when=lambda x, w: shapes.add((x.shape, w.shape)))
    after(probe, x @ a.T)
    assert (X.shape, A.shape) in shapes
    pair = tc.rewrite(lambda x: (tc.sin(x), tc.cos(x)), lambda x: (tc.sin(x) + 1, 2 * tc.cos(x)), once=True)
    inner = (np.sin(X) + 1) * 2 * np.cos(X)
    y = tc.sin(x) * tc.cos(x)
    np.testing.assert_allclose(after(pair, tc.cos(y) - tc.sin(y))[0], 2 * np.cos(inner) - np.sin(inner) - 1, atol=1e-5)


def test_once_holds_where_a_constant_varies():
    x = tc.asarray(X, device="cpu")
    with tc.options(suggesters=[tc.rewrite(tc.abs, lambda x: abs(x) + 1, once=True)]):
        for factor in (2.0, 3.0, 5.0):
            np.testing.assert_allclose((abs(x) * factor).numpy(), (abs(X) + 1) * factor)


def test_once_holds_in_every_segment_of_a_long_graph():
    (y,) = tensors(X)
    with tc.tracing.trace.tracing(y.device):
        for _ in range(1500):
            y = tc.sin(y) * 3
    with tc.options(suggesters=[tc.rewrite(tc.sin, lambda x: tc.sin(tc.floor(x)), phase="optimise", once=True)]):
        program = tc.compile(y, target="c")
    assert "segments" in program.explain() and all("floor" in kernel.source for kernel in program.kernels)


def test_a_rule_may_follow_the_built_in_passes_and_hot_loops_heed_it():
    x, a, b = tensors(X, A, B)
    chain = tc.rewrite(lambda a, b, c: (a @ b) @ c, lambda a, b, c: a @ (b - c), phase="optimise")
    np.testing.assert_allclose(after(chain, ((x @ a) * 1) @ b, "optimise")[0], X @ (A - B), atol=1e-5)
    with tc.options(suggesters=[chain]):
        assert not tc.tensor.hot_loops.may_run_eagerly()
    with pytest.raises(ValueError, match="'fuse' changes no graph"):
        tc.rewrite(tc.exp, tc.abs, phase="fuse")


def test_a_batch_norm_folds_into_a_convolution_whose_parameters_are_slices():
    def normalised(x, w, mean, scale):
        return (tc.nn.conv2d(x, w, padding=1) - mean[:, None, None]) * scale[:, None, None]

    def folded(x, w, mean, scale):
        return tc.nn.conv2d(x, w * scale[:, None, None, None], -mean * scale, padding=1)

    rule = tc.rewrite(normalised, folded, shapes=[(1, 2, 5, 5), (6, 2, 3, 3), (6,), (6,)])
    x, w, statistics = tensors(*(RANDOM.normal(size=shape) for shape in ((2, 6, 6, 3), (4, 3, 3, 3), (2, 4))))
    y = normalised(tc.permute_dims(x, (0, 3, 1, 2)), w, *statistics)
    value, graph = after(rule, y)
    assert graph.outputs[0].op == "add"
    np.testing.assert_allclose(value, y.numpy(), atol=1e-12)


def test_a_rule_that_is_applied_to_a_function_is_differentiated():
    def model(w, x, activation=tc.nn.relu):
        for _ in range(8):
            x = activation(x @ w)
        return tc.sum(x * tc.stop_gradient(x))

    rule, inputs = tc.rewrite(tc.nn.relu, tc.nn.silu, name="smooth"), tensors(A, X)
    expected = tc.grad(lambda *x: model(*x, tc.nn.silu))(*inputs).numpy()
    for function in (tc.grad(rule.applied_to(model)), tc.jit(tc.grad(rule.applied_to(tc.jit(model))))):
        np.testing.assert_allclose(function(*inputs).numpy(), expected, rtol=1e-3, atol=1e-9)
    with pytest.warns(RuntimeWarning, match="'smooth' changes nothing"):
        rule.applied_to(tc.exp)(tc.nn.relu(inputs[0]))


def softplus(x):
    return tc.log(1 + tc.exp(x))


@pytest.mark.parametrize(
    ("pattern", "program", "when", "words"),
    [
        (softplus, lambda x: tc.log(2 + tc.exp(x)), None, "the constant 1.0 where the program has the constant 2.0"),
        (softplus, lambda x: tc.log(tc.sin(x) + 1), None, "has exp where the program has sin"),
        (softplus, lambda x: tc.log2(1 + tc.exp(x)), None, "has log where the program has log2"),
        (softplus, lambda x: tc.log(1 + tc.exp(x).astype(tc.float64)), None, "float32 where the program has float64"),
        (softplus, lambda x: softplus(x), lambda x: x.ndim == 1, r"condition is false for x = float32\[9, 8\]"),
        (softplus, lambda x: softplus(x), lambda x: x[0, 0] > 0, "condition reads the value"),
        (lambda x: x * tc.tanh(x), lambda x: x * tc.tanh(-x), None, "one tensor twice"),
        (lambda x: tc.sum(tc.exp(x), -1), lambda x: tc.sum(tc.exp(x), 0), None, r"axes \(1,\) where .* \(0,\)"),
        (lambda x: tc.sin(tc.exp(x).T), lambda x: tc.sin(tc.exp(x)), None, r"shape \(8, 9\) where .* \(9, 8\)"),
        (three_products.pattern, lambda x: (x @ x.T) * (x @ -x.T), None, "has 2 of the pattern's results"),
    ],
)
def test_a_near_miss_is_explained(pattern, program, when, words):
    found = notes(tc.rewrite(pattern, pattern, when=when, name="rule"), program(*tensors(X)))
    assert re.search(rf"no match at test_steering.py:\d+: .*{words}", found), found


def test_no_pass_is_skipped_in_silence_and_a_match_is_no_miss():
    (x,) = tensors(X)
    rule = tc.rewrite(softplus, lambda x: tc.log(2 + tc.exp(x)), name="rule")
    assert notes(rule, softplus(x)) == "" and notes(rule, tc.sin(x)) == "it changes nothing in the phase 'program'"
    peeking = Visitor(lambda op: 0.0 if op.result[0, 0] > 0 else None)
    assert re.search(r"leaves the sin float32\[9, 8\] at test_steering.py.*no constant", notes(peeking, tc.sin(x)))
    with tc.options(batch_invariant=True):
        assert "tensor_core: it is left out under batch_invariant" in tc.compile(tc.sin(x)).explain()


def test_the_checker_and_the_command_say_what_became_of_a_rule(tmp_path, capsys):
    with pytest.raises(AssertionError, match=r"does not apply.*\n.*constant 1.0 where"):
        tc.testing.check_suggester(tc.rewrite(softplus, tc.abs), lambda x: tc.log(2 + tc.exp(x)), (4,))
    (script := tmp_path / "varies.py").write_text(VARIES)
    main(["explain", str(script)])
    printed = capsys.readouterr().out
    assert printed.count("doubled: replace its pattern") == 2 and "changes nothing" not in printed


def test_a_rule_swaps_in_one_kernel_for_two_results_and_the_checker_runs_it():
    @tc.custom_kernel(c="for (long i = 0; i < x_size; i++) out0[i] = sinf(x[i]), out1[i] = -cosf(x[i]);")
    def both(x):
        return tc.sin(x), tc.cos(x)

    def pattern(x):
        return tc.sin(x), tc.cos(x)

    with pytest.raises(AssertionError, match="result 1 differs"):
        tc.testing.check_suggester(tc.rewrite(pattern, both), None, (5,), device="cpu", trials=1)
    on_host = tc.rewrite(pattern, lambda x: tc.callback(lambda x: (np.sin(x), np.cos(x)), (x, x), x))
    tc.testing.check_suggester(on_host, None, (5,), trials=1)


class Asking(tc.Suggester):
    name, phase = "asking", "fuse"

    def __init__(self, how, *ops):
        self.how, self.ops = how, ops

    def suggest(self, partition, target):
        yield tc.Suggestion(
            "ask", lambda: getattr(partition, self.how)(x for x in partition.nodes() if x.op in self.ops)
        )


def kernels(y, *passes, target="c"):
    with tc.options(suggesters=passes):
        return len(tc.compile(y, target=target).kernels)


def test_a_pass_forces_fusions_that_the_policy_declines(device):
    x = RANDOM.normal(size=(40, 48)).astype(np.float32)
    (y,), fusing = tensors(x, device=device), Asking("fusing", "sum", "max")
    y = (y - y.sum(0)) * y.max(1, keepdims=True)
    assert kernels(y, fusing) == kernels(y, fusing, target="cuda:sm_90") == 1 < kernels(y)
    with tc.options(suggesters=[fusing]):
        np.testing.assert_allclose(y.numpy(), (x - x.sum(0)) * x.max(1, keepdims=True), atol=1e-4)


def test_two_products_are_joined_on_request_and_a_view_is_stored():
    x, a, b = tensors(*(np.ones(shape, np.float32) for shape in ((40, 48), (48, 36), (36, 52))))
    assert (kernels(tc.tanh(x @ a) @ b), kernels(tc.tanh(x @ a) @ b, Asking("fusing", "contract", "tanh"))) == (2, 1)
    assert kernels(tc.exp(x.T), Asking("storing", "view")) == 2


def test_an_illegal_fusion_is_refused_by_name():
    (x,) = tensors(np.ones((40, 48), np.float32))
    with pytest.raises(tc.SuggesterError, match=r"'asking' cannot fuse the cumsum float32\[40, 48\] at test_steering"):
        kernels(tc.cumsum(x, 1).T[::-1] + 1, Asking("fusing", "cumsum"))
    with pytest.raises(tc.SuggesterError, match="always stored"):
        kernels(tc.materialize(tc.exp(x)) + 1, Asking("fusing", "materialise"))
    deep = x
    for _ in range(20):
        deep = tc.sin(tc.roll(deep, 1, 0) + tc.roll(deep, 1, 1) + deep)
    with pytest.raises(tc.SuggesterError, match="more than 64 times"):
        kernels(deep, Asking("fusing", "sin", "add", "concat"))
    with pytest.raises(ValueError, match="both stored and fused"):
        tc.Partition(tc.Graph((node := tc.exp(x).node,))).storing([node]).fusing([node])


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: tc.jit(f)(x),
        lambda f, x: tc.grad(lambda x: tc.sum(f(x)))(x),
        lambda f, x: tc.jvp(f, (x,), (x,))[1],
        lambda f, x: tc.vmap(f)(x),
        lambda f, x: tc.fori_loop(0, 3, lambda i, s: f(s), x),
        lambda f, x: tc.grad(lambda x: tc.sum(tc.fori_loop(0, 3, lambda i, s: f(s), x)))(x),
    ],
)
def test_materialize_stores_under_every_transformation(transform):
    (x,) = tensors(X)
    with tc.tracing.trace.tracing(x.device):  # or a jitted function would run
        stored, plain = (
            transform(lambda x, keep=keep: tc.sin(keep(tc.tanh(x))), x) for keep in (tc.materialize, tc.asarray)
        )
    assert "materialise" in str(tc.Graph((stored.node,))) and "materialise" in tc.compile(stored, target="c").explain()
    np.testing.assert_array_equal(stored.numpy(), plain.numpy())


class Scheduling(tc.Suggester):
    name, phase = "scheduling", "schedule"

    def __init__(self, **fields):
        self.fields = fields

    def suggest(self, kernel, target):
        yield tc.Suggestion("change it", lambda: kernel.scheduled(**self.fields))


@pytest.mark.parametrize(
    ("target", "fields", "expected"),
    [
        ("c", {"lanes": 6}, "lanes=8 or lanes=4"),
        ("cuda:sm_90", {"threads": 2000}, "threads="),
        ("cuda:sm_90", {"tile": (60, 64, 16)}, r"tile=\("),
    ],
)
def test_an_illegal_schedules_error_gives_legal_values(target, fields, expected):
    (x,) = tensors(np.ones((256, 256), np.float32))
    y = tc.exp(x) if target == "c" else x @ x
    with pytest.raises(tc.SuggesterError, match=f"Legal nearby: {expected}") as error:
        kernels(y, Scheduling(**fields), target=target)
    first = re.split(" or |; ", str(error.value).partition("Legal nearby: ")[2])[0].replace(" with ", ", ")
    assert kernels(y, Scheduling(**fields | eval(f"dict({first})")), target=target) == 1
