"""What each elementwise operation means in the scalar language, for every dtype, with NumPy's answers.

`table` has a row for each. Every formula is branch-free, so that a renderer may run it on all of a vector's lanes.
A routine that has a C library function's name means that function, and a renderer may spell its own built-in instead.
"""

from . import table  # noqa: F401 - it defines the operations
from .conversions import Value, decode, encode, literal, round_to
from .operations import add_terms, apply, is_rounded, multiply_add

__all__ = ["Value", "add_terms", "apply", "decode", "encode", "is_rounded", "literal", "multiply_add", "round_to"]
