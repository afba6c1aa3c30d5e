"""Products that share their left operand become one wider product: first by a rule, then by a pass for any number."""

import argparse

import numpy as np

import tensorc as tc


def side_by_side(x, *weights):
    """`x @ w` for each of the weights, from one product."""
    ends = np.cumsum([w.shape[-1] for w in weights])
    return tc.split(x @ tc.concat(weights, axis=-1), ends[:-1].tolist(), axis=-1)


three_products = tc.rewrite(
    lambda x, wq, wk, wv: (x @ wq, x @ wk, x @ wv),
    side_by_side,
    name="three products",
    when=lambda x, *weights: all(w.ndim == 2 and w.dtype == x.dtype for w in weights),
)


class MergeProducts(tc.Suggester):
    """Each column of a product is its own sum, so joining the right operands changes no value."""

    name = "merge products"
    phase = "optimise"  # by then, equal views of one operand are one value

    def suggest(self, graph, target):
        yield tc.Suggestion("multiply once", lambda: tc.map_graph(graph, self.visit))

    def visit(self, op):
        if op.name != "contract" or op.operands[0].dtype != op.result.dtype:
            return None
        x, group = op.operands[0], []
        for other in op.producer(0).readers():
            is_alike = other.name == "contract" and other.operands[0] is x
            if is_alike and not any(other.depends_on(each) or each.depends_on(other) for each in group):
                group.append(other)
        if len(group) > 1:
            return dict(zip(group, side_by_side(x, *(each.operands[1] for each in group))))


def attention(x, wq, wk, wv):
    """Code that knows nothing of the passes."""
    return tc.nn.softmax((x @ wq) @ (x @ wk).T) @ (x @ wv)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default TENSORC_DEVICE, or else cpu")
    device, random = parser.parse_args(arguments).device, np.random.default_rng(0)
    shapes = (48, 32), (32, 16), (32, 16), (32, 24)
    inputs = [tc.asarray(random.normal(0, 0.3, shape), tc.float32, device=device) for shape in shapes]
    expected = attention(*inputs).numpy()

    print(f"{'pass':16} {'kernels':>7} {'largest change':>15}")
    for name, passes in [("none", []), *((each.name, [each]) for each in (three_products, MergeProducts()))]:
        with tc.options(suggesters=passes):
            kernels = tc.compile(attention(*inputs)).kernels
            print(f"{name:16} {len(kernels):7} {np.abs(attention(*inputs).numpy() - expected).max():15.1e}")


if __name__ == "__main__":
    main()
