"""The tensor API: it checks and words errors, promotes dtypes, and builds graph nodes."""

# `Tensor`'s methods call the functions of the other modules, and those need the class, so it is defined first.
from . import tensor as tensor
