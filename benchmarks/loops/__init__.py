"""Programs with Python's own loops and branches, each run as it stands by NumPy, Numba and `tc.jit`."""
