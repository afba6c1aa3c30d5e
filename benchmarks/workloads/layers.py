"""The gradient of a cross-entropy, and a ResNet's 3 x 3 convolutions.

The first's size is the rows and the classes. A convolution's is the batch, the channels and the image's side.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import arrays, backward
from .base import TORCH, Shape, Workload, in_float32
from .products import scaled


def _loss_gradient(np: Any, logits: Any, labels: Any) -> Any:
    gradient = arrays.softmax(np, logits)
    gradient[np.arange(len(labels)), labels] -= 1
    return gradient / len(labels)


def _loss_gradient_in_tensorc(tc: Any, logits: Any, labels: Any) -> Any:
    return tc.grad(lambda logits: tc.nn.cross_entropy(logits, labels).mean())(logits)


def _loss_gradient_in_torch(contender: Any, *inputs: Any) -> Callable[[], Any]:
    torch = contender.namespace
    logits, labels = map(contender.upload, inputs)
    loss = contender.compile(lambda logits, labels: torch.nn.functional.cross_entropy(logits, labels))
    logits.requires_grad_()
    return lambda: torch.autograd.grad(loss(logits, labels), logits)[0]


def _windows(x: Any) -> Any:
    return np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def _convolve(np: Any, x: Any, weight: Any) -> Any:
    return np.einsum("bchwij,fcij->bfhw", _windows(x), weight, optimize=True)


def _convolve_and_back(np: Any, x: Any, weight: Any, cotangent: Any) -> Any:
    to_x = _convolve(np, cotangent, weight.swapaxes(0, 1)[..., ::-1, ::-1])
    return _convolve(np, x, weight), to_x, np.einsum("bchwij,bfhw->fcij", _windows(x), cotangent, optimize=True)


def _convolve_in_tensorc(tc: Any, x: Any, weight: Any) -> Any:
    return tc.nn.conv2d(x, weight, padding=1)


def _convolve_in_torch(torch: Any, x: Any, weight: Any) -> Any:
    return torch.nn.functional.conv2d(x, weight, padding=1)


def _convolution(images: int, products: int, *code: Any) -> Workload:
    """It takes so many images, and gives as many."""

    def shapes(batch: int, channels: int, side: int) -> list[Shape]:
        image = batch, channels, side, side
        return [image, (channels, channels, 3, 3), image][: images + 1]

    def cost(batch: int, channels: int, side: int) -> tuple[int, int]:
        pixels, weights = batch * side * side, 9 * channels * channels
        return images * (2 * pixels * channels + weights), 2 * products * pixels * weights

    return Workload(
        shapes,
        *code,
        peers=TORCH,
        prepare=lambda x, weight, *rest: [x, scaled(weight, weight[0].size ** -0.5), *rest],
        slack=3,  # the libraries round at different steps
        cost=cost,
        tiny=lambda *size: (2, 16, 7),
    )


WORKLOADS = {
    "loss_grad": Workload(
        lambda *size: [size],
        in_float32(_loss_gradient),
        {"tensorc": _loss_gradient_in_tensorc},
        {"torch": _loss_gradient_in_torch},
        peers=TORCH,
        prepare=lambda logits: [logits, np.random.default_rng(0).integers(logits.shape[1], size=len(logits))],
        slack=5,  # PyTorch rounds the logarithms of the probabilities
        cost=lambda rows, classes: (2 * rows * classes, 0),
    ),
    "conv2d": _convolution(1, 1, in_float32(_convolve), {"tensorc": _convolve_in_tensorc, "torch": _convolve_in_torch}),
    "conv2d_grad": _convolution(
        2,
        3,
        in_float32(_convolve_and_back),
        {"tensorc": backward.in_tensorc(_convolve_in_tensorc)},
        {"torch": backward.in_torch(_convolve_in_torch)},
    ),
}
