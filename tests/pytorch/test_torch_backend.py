"""`torch.compile(backend="tensorc")` against eager PyTorch."""

import copy
import importlib.metadata
import math
import warnings

import pytest

import tensorc as tc

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from tensorc.torch import backend, partition, programs, translation  # noqa: E402

PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
INTERPRETED = {"device": "reference"}


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    """Anything that is left to PyTorch is an error, unless a test expects it."""
    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setattr(partition, "_reported", set())
    with warnings.catch_warnings(), torch.backends.cudnn.flags(allow_tf32=False):
        warnings.simplefilter("error", tc.PerformanceWarning)
        yield


def compiled(function, **how):
    return torch.compile(function, backend=backend, fullgraph=True, **how)


def with_gradients(function, inputs, parameters=()):
    results = function(*inputs)
    results = results if isinstance(results, (tuple, list)) else [results]
    leaves = [x for x in (*inputs, *parameters) if x.requires_grad]
    loss = sum((x.double() + 1).nan_to_num().sin().sum() for x in results if x.requires_grad)
    return *results, *(torch.autograd.grad(loss, leaves, allow_unused=True) if leaves else ())


def check(function, *inputs, tolerance=1e-4, **how):
    got, want = (with_gradients(f, inputs) for f in (compiled(function, **how), function))
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def random(*shape, **how):
    return torch.randn(shape, requires_grad=True, **how)


def test_the_name_is_an_entry_point():
    if not importlib.metadata.entry_points(group="console_scripts", name="tensorc"):
        pytest.skip("tensorc is not installed")
    with programs() as found:
        assert torch.compile(lambda x: x.exp().sum(), backend="tensorc")(torch.zeros(3)) == 3
    assert len(found) == 1


ROWS = torch.tensor([[2, 0, 2], [1, 1, 3]])
OPERATIONS = {
    "arithmetic": lambda x, y: (
        x**3 + x.sub(y, alpha=2),
        x.abs().rsqrt(),
        x % 0.7,
        x.clamp(-1, 0.5),
        y.sign() * x.erf(),
    ),
    "activations": lambda x, y: [f(x) for f in (functional.gelu, functional.silu, functional.elu, functional.softplus)],
    "views": lambda x, y: (
        x.T[1:, ::2] * 2,
        x.diagonal(1) + 1,
        x[None].expand(2, 4, 5).flip(1),
        x.split(3, 1)[1].exp(),
    ),
    "strides": lambda x, y: ((x.T * 2).as_strided((3, 2), (1, 5), 2) + 1, y.unfold(1, 3, 2).sum(-1)),
    "joins": lambda x, y: (
        torch.cat([x, y.double()]),
        functional.pad(x, (-1, 2, 1, 0), value=3),
        x.tril(1).repeat(2, 1),
    ),
    "gathers": lambda x, y: (
        functional.embedding(ROWS, x),
        x.gather(0, ROWS),
        x[ROWS, -ROWS],
        y.index_select(1, ROWS[0]),
    ),
    "scatters": lambda x, y: (
        x.scatter_add(1, ROWS, y[:2, :3]),
        x.scatter(0, ROWS, 7),
        x.index_put([ROWS[0]], y[:3], True),
    ),
    "reductions": lambda x, y: (x.sum(), x.var(0), *x.max(1), y.amin(0), x.cumsum(1), x.logsumexp(1), (x > y).any(0)),
    "sorts": lambda x, y: (*x.round().sort(stable=True, descending=True), *y.topk(2), *y.topk(2, 0, largest=False)),
    "losses": lambda x, y: (functional.cross_entropy(x, torch.tensor([1, -100, 4, 0])), functional.mse_loss(x, y)),
    "complex": lambda x, y: [torch.view_as_real(torch.fft.rfft(x) * torch.polar(x, y)[:, :3].conj())],
    "small": lambda x, y: (torch.addcdiv(x, y, y.exp(), value=2), x.round(decimals=1), x.clone()[:, 1].sin_()),
    "products": lambda x, y: (torch.addmm(x[:, 0], x, y.T, beta=2, alpha=3), torch.einsum("ij,kj->ki", x, y), x @ y[0]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_and_their_gradients(name):
    check(OPERATIONS[name], random(4, 5), random(4, 5), options=INTERPRETED)


def test_promotion_and_special_values_are_pytorchs():
    def function(n, x, h):
        quotients = n / 2, n.div(-2, rounding_mode="trunc"), n // -2, n * 0.5, n + torch.tensor(1), (n > 0).sum()
        return *quotients, x * n, x.sign(), *x.sort(descending=True), x.relu(), h * x[0].double(), h == 0.1, h.mean()

    n, x = torch.tensor([-3, 0, 5], dtype=torch.int8), torch.tensor([2, math.nan, -math.inf])
    check(function, n, x, torch.tensor([0.1, 2, 300], dtype=torch.float16), options=INTERPRETED)


def test_numbers_that_do_not_fit_an_integer_dtype():
    def function(n):
        return n == -1, n + 300, torch.arange(1.5, 6.5, 2.0, dtype=torch.int64)

    check(function, torch.tensor([0, 255], dtype=torch.uint8), options=INTERPRETED)


def test_the_gpus_form_of_batch_norm_has_a_rule():
    """There it also gives its statistics."""
    graph, normalise = torch.fx.Graph(), torch.ops.aten._native_batch_norm_legit_no_training.default
    x, row = graph.placeholder("x"), graph.placeholder("row")
    node = graph.call_function(normalise, (x, row, row, row, row, 0.1, 1e-5))
    x.meta["val"], row.meta["val"] = torch.empty(2, 3, 4), torch.empty(3)
    node.meta["val"] = x.meta["val"], row.meta["val"], row.meta["val"]
    assert translation.obstacle(node) is None


def convolutional():
    first = nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU(True), nn.MaxPool2d(3, 2, 1, ceil_mode=True)
    second = nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4), nn.AvgPool2d(2), nn.Upsample(scale_factor=2)
    return nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(3), nn.Flatten(2), nn.Conv1d(4, 2, 2)), (2, 4, 10, 10)


def transformer():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True), (2, 6, 16)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("make", [convolutional, transformer])
def test_training_follows_eager_pytorch(make, place):
    model, shape = make()
    models, x = (model.to(place), copy.deepcopy(model)), torch.randn(shape, device=place)
    for each, run in zip(models, (compiled(models[0]), models[1])):
        optimiser = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            run(x).sin().mean().backward()
            optimiser.step()
    torch.testing.assert_close(*(each.state_dict() for each in models), rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(compiled(models[0].eval())(x), models[1].eval()(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("is_norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_pytorchs_transformer_layers_in_inference(is_norm_first, activation):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, activation, batch_first=True, norm_first=is_norm_first).eval()
    future, padding = torch.ones(5, 5).triu(1) > 0, torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        states = [layer(x, *masks) for masks in [(), (future,), (None, padding), (future, padding)]]
        heads = layer.self_attn(x, x, x, attn_mask=future, average_attn_weights=False)
        return *states, *heads, *layer.self_attn(x, x, x, padding), layer.self_attn(x, x, x, need_weights=False)[0]

    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_(0, 0.5)
        check(function, torch.randn(2, 5, 8), options=INTERPRETED)


def test_an_optimisers_step_over_lists():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    models = model, copy.deepcopy(model)
    for each in models:
        optimiser = torch.optim.AdamW(each.parameters(), 0.1, amsgrad=True, foreach=True)
        step = torch.compile(optimiser.step, backend=backend, options=INTERPRETED) if each is model else optimiser.step
        for _ in range(3):
            optimiser.zero_grad()
            each(x).sin().sum().backward()
            step()
    torch.testing.assert_close(*(each.state_dict() for each in models))


@pytest.mark.parametrize("place", PLACES)
def test_attention_stores_no_scores(place):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    with programs() as found:
        check(attend, *(random(1, heads, 512, 32, device=place) for heads in (4, 2, 2)), tolerance=1e-3)
    assert len(found) == 2 and max(kernel.bytes for x in found for kernel in x.kernels) < 4 * 512 * 512 * 4


def test_masks_of_attention_and_autocast():
    def attend(q, bias, mask):
        with torch.autocast("cpu", torch.bfloat16):
            narrow = functional.scaled_dot_product_attention(q, q, q, scale=0.1)
        return narrow, *(functional.scaled_dot_product_attention(q, q, q, x) for x in (bias, mask))

    check(attend, random(2, 2, 4, 8), random(4, 4), torch.ones(4, 4).tril(-1) > 0, tolerance=0.05, options=INTERPRETED)


def test_results_have_pytorchs_strides_and_aliases():
    def function(x, state):
        state[1] += 1
        y = x.T * 2
        return y, y[1], y.clone(), x[1:], x.clone()

    x, state = torch.ones(3, 4), torch.zeros(2)
    got = compiled(function)(x, state)
    assert [y.stride() for y in got] == [y.stride() for y in function(x, state)] and state.tolist() == [0, 2]
    got[0].zero_(), got[3].zero_()
    assert [y.sum().item() for y in (*got[1:], x)] == [0, 24, 0, 12, 4]


def test_sizes_that_change():
    def function(x, n):
        return (x.reshape(-1, 2).sum(0) * x.shape[0] + n).sin(), x[: n // 2] + torch.arange(x.shape[1])

    run = compiled(function, dynamic=True, options=INTERPRETED)
    for rows, n in [(4, 4), (6, 7), (9, 4)]:
        x = random(rows, 6, dtype=torch.float64)
        torch.testing.assert_close(*(with_gradients(lambda x, f=f, n=n: f(x, n), [x]) for f in (run, function)))


def test_what_has_no_rule_runs_in_pytorch_and_is_reported_once():
    def function(x):
        y = torch.lgamma((x * x + 1).T) * 2
        return torch.lgamma(y.exp()).sum() + x.sin().sum()

    with pytest.warns(tc.PerformanceWarning) as seen, programs() as found:
        check(function, random(3, 4, dtype=torch.float64), options=INTERPRETED)
    names = sorted(str(x.message).split()[2] for x in seen if x.category is tc.PerformanceWarning)
    assert names == ["aten.digamma", "aten.lgamma"] and len(found) >= 4


def test_a_size_that_depends_on_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), pytest.warns(tc.PerformanceWarning):
        check(lambda x: (x.exp()[x > 0] * 2).sum() + x.cos(), random(9), options=INTERPRETED)


def test_dropout_follows_pytorchs_seed():
    run, x = (
        compiled(lambda x: functional.dropout(x, 0.25) + 0 * functional.dropout(x)),
        torch.ones(4000).requires_grad_(),
    )
    first, second = (torch.manual_seed(1), run(x))[1], run(x)
    assert torch.equal(first, (torch.manual_seed(1), run(x))[1]) and not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first) and abs((first == 0).float().mean() - 0.25) < 0.03


def test_draws_have_pytorchs_distributions():
    def draws(x):
        return (
            torch.randint(5, x.shape),
            torch.randint(-3, 3, x.shape),
            x.clone().uniform_(2, 3),
            x.clone().normal_(1, 2),
        )

    got, want = (f(torch.ones(8000)) for f in (compiled(draws, options=INTERPRETED), draws))
    torch.testing.assert_close(*([torch.std_mean(x.double()) for x in xs] for xs in (got, want)), rtol=0, atol=0.1)


@pytest.mark.parametrize("row", [-1, 3])
def test_a_bad_index_is_an_error(row):
    with pytest.raises(IndexError):
        compiled(functional.embedding)(torch.tensor([0, row]), torch.ones(3, 2))


def test_a_pass_applies_to_both_directions():
    x, wrong = random(5), tc.rewrite(lambda x: tc.exp(x), lambda x: x * 0 + 7)
    with tc.options(suggesters=[wrong]):
        y = compiled(lambda x: torch.expm1(x.detach().exp() * 0 + x) + x.detach().exp())(x)
    torch.testing.assert_close(y, torch.expm1(x) + 7)
    with tc.options(suggesters=[tc.rewrite(lambda x: tc.cos(x), lambda x: x * 0 + 7)]):
        y = compiled(torch.sin)(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [7] * 5


def test_dumps_name_the_users_lines():
    """A model that is made of PyTorch's layers alone has only the line that calls it."""
    with programs("c") as found:
        compiled(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), options=INTERPRETED)(torch.ones(3, 2)).sum().backward()
    assert [f"{__name__.rpartition('.')[2]}.py:" in x.explain() for x in found] == [True, True]


MODELS = {
    "distilbert/distilgpt2": lambda: {"input_ids": torch.randint(50000, (2, 24)), "use_cache": False},
    "sentence-transformers/all-MiniLM-L6-v2": lambda: {
        "input_ids": torch.randint(30000, (2, 24)),
        "attention_mask": (torch.arange(24) < torch.tensor([[24], [17]])).long(),
    },
    "microsoft/resnet-50": lambda: {"pixel_values": torch.randn(1, 3, 64, 64)},
}


@pytest.mark.parametrize("name", MODELS)
def test_pretrained_models(name):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModel.from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    inputs, parameters = MODELS[name](), list(model.parameters())

    def states():
        return model(**inputs)[0]

    got, want = (with_gradients(f, (), parameters) for f in (compiled(states), states))
    largest = max(x.norm() for x in want[1:] if x is not None)  # the gradient of a key's bias is only rounding
    assert all(x is y or (x - y).norm() <= 1e-3 * y.norm() + 1e-6 * largest for x, y in zip(got, want, strict=True))
