"""A two-line pass: compute log(1 + x) as log1p(x), which keeps its digits where x is small."""

import argparse

import numpy as np

import tensorc as tc

rule = tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name="log1p")


@tc.jit
def softplus(x):
    """Code that knows nothing of the rule."""
    return tc.log(tc.exp(x) + 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default TENSORC_DEVICE, or else cpu")
    device = parser.parse_args(arguments).device
    tc.testing.check_suggester(rule, device=device)

    values = np.array([0, -5, -10, -15, -20, -40], np.float32)
    x = tc.asarray(values, device=device)
    plain = softplus(x).numpy()
    with tc.options(suggesters=[rule]):  # or tc.register_suggester(rule), for good
        stable = softplus(x).numpy()

    print(f"{'x':>5} {'as written':>14} {'with the rule':>14} {'exact':>14}")
    for row in zip(values, plain, stable, np.logaddexp(0, values.astype(np.float64))):
        print("{:5.0f} {:14.6e} {:14.6e} {:14.6e}".format(*row))


if __name__ == "__main__":
    main()
