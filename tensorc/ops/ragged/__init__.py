"""Tensors whose lengths are data, such as `a[i, :j]` and `x[x > 0]`. They exist only inside a trace."""
