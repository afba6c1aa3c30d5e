"""How much memory a plan needs, without running it."""

from tensorc import registry
from tensorc.ir.graph import Graph
from tensorc.planning.plan import make_plan


def peak_bytes(tensors, target):
    """Of the values that its kernels have written and later ones read."""
    bindings = [x.binding for x in make_plan(Graph(tuple(x.node for x in tensors)), registry.target(target)).commands]
    born = {node: place for place, x in enumerate(bindings) for node in x.writes}
    last = {node: place for place, x in enumerate(bindings) for node in x.reads}
    return max(sum(x.nbytes for x in born if born[x] <= now <= last.get(x, 0)) for now in range(len(bindings)))
