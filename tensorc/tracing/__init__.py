"""Running Python functions on tensors that have no elements: `jit`, loops, and the pytrees that they take."""
