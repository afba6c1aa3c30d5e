"""A new scalar operation: rounding to a grid, with the straight-through derivative of quantisation-aware training."""

import argparse

import tensorc as tc


@tc.elementwise(
    derivative=lambda x, step: (abs(x) <= 7 * step, None),
    spellings={"cuda": "fminf(fmaxf(rintf(x / step), -7.0f), 7.0f) * step"},
)
def fake_quantise(x, step):
    """The nearest of 15 levels."""
    return tc.clip(tc.round(x / step), -7, 7) * step


def loss(w, target):
    return tc.sum((fake_quantise(w, 0.25) - target) ** 2)


@tc.jit
def train(w, target):
    for _ in range(50):
        w = w - 0.1 * tc.grad(loss)(w, target)
    return w


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default TENSORC_DEVICE, or else cpu")
    target = tc.asarray([-1.5, -0.25, 0.5, 1.25], tc.float32, device=parser.parse_args(arguments).device)

    print("levels learnt:", fake_quantise(train(tc.zeros_like(target), target), 0.25).tolist())
    print(tc.source(loss(target + 1, target), target="cuda:sm_90"))


if __name__ == "__main__":
    main()
