"""The layers of neural networks, in plain tensor code. They work on the last axis unless told otherwise.

16-bit inputs are computed in float32 and rounded once, at the end. Tails that underflow are no error.
"""

from .activations import gelu, log_softmax, relu, sigmoid, silu, softmax
from .convolution import conv1d, conv2d
from .dot_product_attention import attention
from .losses import cross_entropy
from .normalisation import layer_norm, rms_norm
from .pooling import avg_pool2d, max_pool2d

__all__ = [
    "attention", "avg_pool2d", "conv1d", "conv2d", "cross_entropy", "gelu", "layer_norm", "log_softmax", "max_pool2d",
    "relu", "rms_norm", "sigmoid", "silu", "softmax",
]  # fmt: skip
