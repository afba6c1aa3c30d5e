"""Trade time for memory: compute a product's operand inside the product, where the built-in policy would store it."""

import argparse

import numpy as np

import tensorc as tc


class FuseOperands(tc.Suggester):
    name = "fuse operands"
    phase = "fuse"

    def suggest(self, partition, target):
        operands = [x for node in partition.nodes() if node.op == "contract" for x in node.args]
        maps = []
        while operands:  # down through the views and the elementwise operations
            node = operands.pop()
            if node.kind in ("view", "map") and node not in maps:
                maps.append(node)
                operands += node.args
        yield tc.Suggestion("compute them in each tile", lambda: partition.fusing(maps))


def layer(x, w):
    return tc.nn.gelu(x) @ w


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default TENSORC_DEVICE, or else cpu")
    device, random = parser.parse_args(arguments).device, np.random.default_rng(0)
    x, w = (tc.asarray(random.normal(size=shape), tc.float32, device=device) for shape in ((256, 64), (64, 96)))

    print("as written:", tc.compile(layer(x, w)))
    expected = layer(x, w).numpy()
    with tc.options(suggesters=[FuseOperands()]):
        print("fused:     ", tc.compile(layer(x, w)))
        print(f"largest change: {np.abs(layer(x, w).numpy() - expected).max():.1e}")


if __name__ == "__main__":
    main()
