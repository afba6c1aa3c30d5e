"""Three variants of attention, each a few lines of plain tensor code, and each one kernel that stores no scores."""

import argparse
import math
import sys

import numpy as np

import tensorc as tc

CAP, WINDOW = 30.0, 256


def scaled_scores(q, k):
    """Of queries and keys that are (..., heads, length, depth)."""
    return tc.matmul(q, k.mT, dtype=tc.float32) / math.sqrt(q.shape[-1])


def distances(q):
    """How far each key lies before each query."""
    positions = tc.arange(q.shape[-2], dtype=tc.int32, device=q.device)
    return positions[:, None] - positions


def weigh(scores, v):
    return tc.nn.softmax(scores).astype(v.dtype) @ v


def soft_capped(q, k, v):
    """No score passes the cap, as in Gemma 2."""
    return weigh(CAP * tc.tanh(scaled_scores(q, k) / CAP), v)


def alibi(q, k, v):
    """Earlier keys lose in proportion to their distance, at another rate in each head."""
    heads, back = q.shape[-3], distances(q)
    slopes = 2 ** (-8 / heads * tc.arange(1, heads + 1, dtype=tc.float32, device=q.device))
    scores = scaled_scores(q, k) - slopes[:, None, None] * back.astype(tc.float32)
    return weigh(tc.where(back >= 0, scores, -math.inf), v)


def sliding_window(q, k, v):
    """A query sees only the latest keys, as in Mistral."""
    back = distances(q)
    return weigh(tc.where((back >= 0) & (back < WINDOW), scaled_scores(q, k), -math.inf), v)


VARIANTS = soft_capped, alibi, sliding_window


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=2048, help="of the sequence (default: %(default)s)")
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--source", action="store_true", help="print each kernel")
    options = parser.parse_args(arguments)
    if options.length < 1:
        parser.error("--length must be 1 or more")
    heads, depth = 8, 64
    normal = np.random.default_rng(0).standard_normal((3, heads, options.length, depth), np.float32)
    try:
        q, k, v = (tc.asarray(each, getattr(tc, options.dtype), device=options.device) for each in normal)
        tc.realize(q, k, v)
        print(f"The scores would take {4 * heads * options.length**2 / 1e6:.1f} MB.")
        for variant in VARIANTS:
            before = tc.stats()
            tc.jit(variant)(q, k, v)
            tc.synchronize()
            after = tc.stats()
            launches, taken = after.launches - before.launches, after.allocated_bytes - before.allocated_bytes
            print(f"{variant.__name__:15} kernels: {launches}, new memory: {taken / 1e6:.1f} MB")
            if options.source:
                print(tc.source(variant, q, k, v))
    except (ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
