"""Swap in a kernel of your own by a rule: every row's RMS norm becomes a few lines of C or CUDA."""

import argparse

import numpy as np

import tensorc as tc

C = """
    const long n = x_shape[x_ndim - 1];
    const x_t* row = x + block * n;
    x_t squares = 0;
    for (long j = 0; j < n; j++) squares += row[j] * row[j];
    const x_t scale = 1 / sqrt(squares / n + 1e-6f);
    for (long j = 0; j < n; j++) out[block * n + j] = row[j] * scale;
"""
CUDA = """
    const long long n = x_shape[x_ndim - 1], start = blockIdx.x * n;
    x_t squares = 0;
    for (long long j = threadIdx.x; j < n; j += 32) squares += x[start + j] * x[start + j];
    for (int apart = 16; apart; apart /= 2) squares += __shfl_xor_sync(0xffffffff, squares, apart);
    const x_t scale = rsqrt(squares / n + 1e-6f);
    for (long long j = threadIdx.x; j < n; j += 32) out[start + j] = x[start + j] * scale;
"""


def rms_norm(x):
    return x / tc.sqrt(tc.mean(x * x, axis=-1, keepdims=True) + 1e-6)


# One block a row: a task on the CPU, and a warp on CUDA. Any other target runs rms_norm itself.
own_norm = tc.custom_kernel(rms_norm, c=C, cuda=CUDA, grid=lambda x: x.size // x.shape[-1], threads=32)
rule = tc.rewrite(rms_norm, lambda x: own_norm(x) if x.dtype == tc.float32 else None, name="own_norm")


@tc.jit
def layer(x, w):
    """Code that knows nothing of the kernel."""
    h = x @ w
    return tc.tanh(h / tc.sqrt(tc.mean(h * h, axis=-1, keepdims=True) + 1e-6))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default TENSORC_DEVICE, or else cpu")
    device = parser.parse_args(arguments).device
    tc.testing.check_suggester(rule, device=device, trials=2)

    random = np.random.default_rng(0)
    x, w = (tc.asarray(random.standard_normal(shape, np.float32), device=device) for shape in [(8, 64), (64, 64)])
    plain = layer(x, w).numpy()
    print("as written:   ", tc.compile(layer, x, w))
    with tc.options(suggesters=[rule]):
        swapped = layer(x, w).numpy()
        print("with the rule:", tc.compile(layer, x, w))
    print(f"largest difference: {np.abs(swapped - plain).max():.1e}")


if __name__ == "__main__":
    main()
