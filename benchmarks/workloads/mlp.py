"""One step of gradient descent on a classifier with two hidden layers. A size is the batch, inputs and width."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .base import ARRAYS, Shape, Workload
from .products import scaled

CLASSES = 10
RATE = 0.5


def _layers(inputs: int, width: int) -> list[Shape]:
    return list(itertools.pairwise((inputs, width, width, CLASSES)))


def _shapes(batch: int, inputs: int, width: int) -> list[Shape]:
    parameters = [shape for layer in _layers(inputs, width) for shape in (layer, layer[1:])]
    return [(batch, inputs), (batch, CLASSES), *parameters]


def _prepare(x: Any, scores: Any, *parameters: Any) -> list[Any]:
    one_hot = np.eye(CLASSES, dtype=x.dtype)[scores.argmax(1)]
    return [x, one_hot, *(scaled(each, len(each) ** -0.5) for each in parameters)]


def _cost(batch: int, inputs: int, width: int) -> tuple[int, int]:
    """Each layer has three products, but the first needs no gradient of its input."""
    weights = sum(rows * columns for rows, columns in _layers(inputs, width))
    return batch * inputs + 2 * weights, 2 * batch * (3 * weights - inputs * width)


def _steps(inputs: Sequence[Any], ours: Any, theirs: Any) -> list[tuple[Any, Any]]:
    """The new parameters would agree even if the gradients did not."""
    return [(mine - old, peers - old) for old, mine, peers in zip(inputs[2:], ours, theirs, strict=True)]


def logits(xp: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
    return xp.tanh(xp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3


def _descend(parameters: Sequence[Any], gradients: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(parameter - RATE * gradient for parameter, gradient in zip(parameters, gradients))


def _by_grad(library: Any, xp: Any, x: Any, targets: Any, parameters: tuple[Any, ...]) -> Any:
    def loss(parameters: tuple[Any, ...]) -> Any:
        return -xp.sum(targets * library.nn.log_softmax(logits(xp, x, *parameters))) / x.shape[0]

    return _descend(parameters, library.grad(loss)(parameters))


def in_tensorc(tc: Any, x: Any, targets: Any, *parameters: Any) -> Any:
    return _by_grad(tc, tc, x, targets, parameters)


def in_jax(jnp: Any, x: Any, targets: Any, *parameters: Any) -> Any:
    import jax

    return _by_grad(jax, jnp, x, targets, parameters)


def in_tinygrad(xp: Any, x: Any, targets: Any, *parameters: Any) -> Any:
    return _descend(parameters, logits(xp, x, *parameters).cross_entropy(targets).gradient(*parameters))


def in_numpy(np: Any, x: Any, targets: Any, *parameters: Any) -> Any:
    w1, b1, w2, b2, w3, b3 = parameters
    first = np.tanh(x @ w1 + b1)
    second = np.tanh(first @ w2 + b2)
    weights = np.exp(second @ w3 + b3)
    d3 = (weights / weights.sum(1, keepdims=True) - targets) / len(x)
    d2 = (d3 @ w3.T) * (1 - second * second)
    d1 = (d2 @ w2.T) * (1 - first * first)
    return _descend(parameters, [x.T @ d1, d1.sum(0), first.T @ d2, d2.sum(0), second.T @ d3, d3.sum(0)])


def in_torch(contender: Any, *inputs: Any) -> Callable[[], Any]:
    """The loss is what is compiled, which compiles its backward pass too. The update is that of `optim.SGD`."""
    torch = contender.namespace
    x, targets, *parameters = map(contender.upload, inputs)
    parameters = [parameter.requires_grad_() for parameter in parameters]

    @contender.compile
    def loss(x: Any, targets: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
        hidden = torch.addmm(b2, torch.addmm(b1, x, w1).tanh(), w2).tanh()
        return torch.nn.functional.cross_entropy(torch.addmm(b3, hidden, w3), targets)

    def step() -> Any:
        gradients = torch.autograd.grad(loss(x, targets, *parameters), parameters)
        with torch.no_grad():
            return tuple(torch._foreach_add(parameters, gradients, alpha=-RATE))

    return step


WORKLOADS = {
    "mlp_step": Workload(
        _shapes,
        in_numpy,
        {"tensorc": in_tensorc, "jax": in_jax, "tinygrad": in_tinygrad},
        {"torch": in_torch},
        peers=(*ARRAYS, "tinygrad"),
        prepare=_prepare,
        pairs=_steps,
        slack=10,  # a step is a small difference of two rounded numbers
        cost=_cost,
    )
}
