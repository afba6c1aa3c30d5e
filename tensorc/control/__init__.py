"""Python's own loops and branches under `jit`: from a function's source to the graph's loops."""
