"""`tensorc.torch.wrap` against the same functions in PyTorch, and the errors for mixing the two libraries."""

import dataclasses
import gc
import weakref

import pytest

import tensorc as tc

torch = pytest.importorskip("torch")

from tensorc.torch import programs, running, wrap  # noqa: E402

PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def random(*shape, place="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=place, requires_grad=True)


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object


def layer(parameters, x, *, scale, how="sum"):
    y = (x @ parameters["first"].weight + parameters["first"].bias) ** 2 * scale
    return {"total": getattr(y, how)(), "rest": (y, y.argmax(), None, how)}


@pytest.mark.parametrize("place", PLACES)
def test_pytrees_numbers_and_options(place):
    leaves = random(4, 3, place=place), random(3, place=place), random(5, 4, place=place)
    wrapped, transfers = wrap(layer), tc.stats().transfers
    for scale, how in [(2.0, "sum"), (3.0, "sum"), (3.0, "mean")]:
        got, want = (f({"first": Layer(*leaves[:2])}, leaves[2], scale=scale, how=how) for f in (wrapped, layer))
        assert got["rest"][2:] == (None, how) and not got["rest"][1].requires_grad
        torch.testing.assert_close(got["rest"][:2], want["rest"][:2])
        torch.testing.assert_close(*(torch.autograd.grad(y["total"], leaves) for y in (got, want)))
    assert tc.stats().transfers == transfers


def newton(a):
    x = a * 1
    while abs(x * x - a).max() > 1e-13:
        x = (x + a / x) / 2
    return x + tc.zeros(a.shape)


@pytest.mark.parametrize("place", PLACES)
def test_a_captured_loop_and_new_tensors(place):
    a = torch.tensor([2.0, 9.0], dtype=torch.float64, device=place, requires_grad=True)
    root = wrap(newton)(a)
    torch.testing.assert_close((root, *torch.autograd.grad(root.sum(), a)), (a.sqrt(), 0.5 / a.sqrt()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_derivatives_of_any_order_and_mode():
    function, inputs = wrap(lambda x, z: (tc.sin(x) * z, abs(z).sum())), (random(3), random(3).detach() * (1 + 2j))
    inputs[1].requires_grad_()
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)
    x = random(2, 3)
    got, want = (torch.func.vmap(torch.func.hessian(f))(x) for f in (wrap(lambda x: x.prod()), torch.prod))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("place", PLACES)
def test_transposed_and_broadcast_tensors_are_read_in_place(place):
    x, double = torch.arange(24.0, device=place).reshape(2, 3, 4), wrap(lambda x: x * 2)
    for view in (x, x.permute(2, 0, 1), x[0].T.expand(5, 4, 3), x[:, ::2], x.ravel()[1:], x[:0], x[0, 0, 0]):
        for _ in range(2):
            x += 1
            assert torch.equal(double(view), view * 2)
    large = torch.ones(512, 512, device=place).T
    total = wrap(tc.sum)
    total(large)
    before = tc.stats()
    assert total(large.T.T) == large.numel() and tc.stats().transfers == before.transfers
    assert tc.stats().allocated_bytes - before.allocated_bytes < large.nbytes / 8


def test_results_are_their_own_and_arguments_are_let_go():
    x = torch.ones(3)
    same, first, second = wrap(lambda x: (x, x + 1, x + 1))(x)
    same += 1
    first += 5
    assert (x.tolist(), second.tolist()) == ([1.0] * 3, [2.0] * 3)
    memory = weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert memory() is None


def test_new_memory_under_the_same_tensor_is_seen():
    weight, double = torch.nn.Parameter(torch.ones(2, 2)), wrap(lambda x: x * 2)
    for data in (torch.ones(2, 2), torch.eye(2) * 3, torch.ones(3).double()):
        weight.data = data
        assert torch.equal(double(weight), data * 2)


@pytest.mark.parametrize("place", PLACES)
def test_a_model_that_is_converted_lets_its_old_memory_go(place):
    model = torch.nn.Linear(4, 4, device=place)
    wrap(tc.sum)(model.weight)
    memory = weakref.ref(model.weight.untyped_storage())
    model.double()
    assert memory() is None


def test_no_result_is_over_an_argument_or_the_closure():
    table, x = tc.arange(3.0), torch.ones(3)
    function = wrap(lambda x: (table, table[1:], x, x[1:], x.reshape(3, 1)))
    for _ in range(3):
        assert [y.add_(1).sum().item() for y in function(x)] == [6, 5, 6, 4, 6] and x.tolist() == [1] * 3


def test_a_checkpoint_and_a_call_from_tensor_code():
    x, sine = random(3), wrap(tc.sin)
    y = torch.utils.checkpoint.checkpoint(wrap(lambda x: sine(x) * 2), x, use_reentrant=False)
    torch.testing.assert_close((y, *torch.autograd.grad(y.sum(), x)), (2 * x.sin(), 2 * x.cos()))


@pytest.mark.parametrize("place", PLACES)
def test_a_write_into_memory_that_another_argument_reads_is_refused(place):
    @wrap
    def step(u, v):
        u += 1
        return v * 2

    x = torch.zeros(3, 2, device=place)
    assert step(x[:, 0], x[:, 1]).tolist() == [0] * 3
    for u, v in [(x, x), (x[1:], x[:2]), (x[0], x[:, 1])]:
        with pytest.raises(ValueError, match="u is written, and overlaps"):
            step(u, v)
    assert x.tolist() == [[1, 0]] * 3


def test_a_compiled_training_step_leaves_its_backward_pass_alone():
    x, sine = random(3), wrap(tc.sin)
    torch.compile(lambda x: sine(x * 2).sum().backward(), backend="eager")(x)
    torch.testing.assert_close(x.grad, 2 * torch.cos(2 * x))


def test_the_backward_pass_sees_the_closure_as_it_was():
    x, scale, key = torch.ones(3, requires_grad=True), 2.0, tc.random.key(0)

    @wrap
    def noisy(x):
        nonlocal key
        key, own = tc.random.split(key)
        return x * tc.random.normal(own, x.shape)

    def scaled(x):
        return x * scale

    for function in (noisy, wrap(scaled), lambda x: wrap(lambda x, f: f(x))(x, scaled)):
        first = function(x)
        scale += 1
        second, after = function(x), (key, scale)
        torch.testing.assert_close([torch.autograd.grad(y.sum(), x)[0] for y in (first, second)], [first, second])
        assert not torch.equal(first, second) and key is after[0] and scale == after[1]


def test_a_wrapped_method_of_a_module():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls, self.scale = torch.nn.BatchNorm1d(2), 0, wrap(self._scale)
            self.register_buffer("factor", torch.tensor(2.0))

        def _scale(self, x):
            self.calls += 1
            return x * tc.asarray(self.factor) * self.calls

    model, x = Scaled(), random(3, 2)
    y = model.scale(model.scale(x))
    model.norm(y.float())
    model.factor = model.factor * 5
    assert torch.autograd.grad(y.sum(), x)[0].unique().tolist() == [2 * 4] and (model.calls, model.factor) == (2, 10)


def test_a_closure_that_is_written_in_place_gives_no_wrong_gradient():
    x, state, table = random(3), tc.ones(3), torch.ones(3)

    def decaying(x):
        state[...] = state / 2
        return x * state

    results = {"state": wrap(decaying)(x), "table": wrap(lambda x: x * tc.asarray(table))(x)}
    table += 1
    for name, result in results.items():
        with pytest.raises(tc.TraceError, match=f"needs {name}, which has been written"):
            result.sum().backward()
    assert state.tolist() == [0.5] * 3


def test_a_closure_may_change_between_steps_and_fill_a_cache():
    x, cache, seen = random(3), {}, []

    @wrap
    def scaled(x):
        seen.append(x.shape)
        if x.shape not in cache:
            cache[x.shape] = tc.ones(x.shape)
        return x * scale * cache[x.shape]

    for scale in (2.0, 3.0, 4.0):
        assert torch.autograd.grad(scaled(x).sum(), x)[0].tolist() == [scale] * 3


def test_a_cotangent_of_zeros_that_has_no_memory():
    x = random(3)
    assert torch.autograd.grad(wrap(tc.sin)(x).sgn().sum(), x)[0].tolist() == [0] * 3


@pytest.mark.filterwarnings("ignore")
def test_tracers_that_would_record_constants_are_refused():
    for record in (torch.func.linearize, torch.jit.trace):
        with pytest.raises(tc.TraceError, match="cannot record sin"):
            record(lambda x: wrap(tc.sin)(x), torch.ones(4)[::2])


def test_errors_name_the_users_line_and_both_libraries():
    with pytest.raises(tc.TraceError, match=r"test_torch_wrap\.py:\d+ needs the shape"):
        wrap(lambda x: x[x > 0])(torch.ones(3))
    with pytest.raises(TypeError, match=r"PyTorch tensor do not mix.*tensorc\.torch\.wrap"):
        tc.grad(tc.sum)(torch.ones(3))


def smooth(u):
    u[1:] = u[1:] * u[:-1]
    return u.sum()


def test_a_write_reaches_the_caller_with_its_gradient():
    x = random(4)
    u, want = x * 1, torch.cat([x[:1], x[1:] * x[:-1]])
    total = wrap(smooth)(u)
    torch.testing.assert_close((u, total), (want, want.sum()))
    torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in (total + u[2], want.sum() + want[2])))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        wrap(smooth)(x)
    with pytest.raises(tc.TraceError, match="assigns an item"):
        wrap(lambda state: state.update(x=state["x"] + 1))({"x": x})


def test_it_runs_inside_a_compiled_function_and_shows_its_programs():
    x, sine = random(3), wrap(lambda angle: tc.sin(angle))
    with programs() as found:
        got = torch.compile(lambda x: sine(x * 2) + 1, backend="eager")(x)
        torch.testing.assert_close(torch.autograd.grad(got.sum(), x)[0], 2 * torch.cos(2 * x))
    assert [[kernel.name[:3] for kernel in program.kernels] for program in found] == [["sin"], ["cos"]]


def test_devices_that_differ_or_cannot_be_used():
    with pytest.raises(ValueError, match="different devices: cpu, meta"):
        wrap(tc.add)(torch.ones(2), torch.ones(2, device="meta"))
    with pytest.raises(TypeError, match="dense tensors"):
        wrap(tc.sin)(torch.eye(2).to_sparse())
    running.is_usable.cache_clear()
    with pytest.warns(tc.PerformanceWarning, match="cannot use PyTorch's device meta") as seen:
        assert not any(running.is_usable(torch.device("meta")) for _ in range(2))
    assert len(seen) == 1


MIXTURES = [
    "ours + theirs", "theirs * ours", "theirs @ ours", "ours == theirs", "torch.exp(ours)", "torch.cat([theirs, ours])",
    "torch.nn.Linear(2, 2)(ours)", "ours[theirs.long()]", "theirs[tc.arange(2)]", "tc.exp(theirs.requires_grad_())",
    "tc.jit(tc.exp)(theirs.requires_grad_())", "wrap(torch.exp)(theirs)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("code", MIXTURES)
def test_mixing_names_both_libraries_and_the_way_across(code):
    names = {"ours": tc.ones(2), "theirs": torch.ones(2), "tc": tc, "torch": torch, "wrap": wrap}
    with pytest.raises(TypeError, match=r"(?=.*PyTorch)(?=.*tensorc ).*from_dlpack.*tensorc\.torch\.wrap"):
        eval(code, names)


def test_asarray_copies_any_dtype():
    x = torch.tensor([1.5, 2.0], dtype=torch.bfloat16)
    copy = tc.asarray(x, device="reference")
    x += 1
    assert (copy.dtype, copy.tolist()) == (tc.bfloat16, [1.5, 2.0])
