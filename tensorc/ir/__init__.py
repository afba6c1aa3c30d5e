"""The three levels of the compiler and the scalar language that they share.

`graph` is what tensor code builds, `kernel` and `schedule` are what fusion makes of it, and `loops` is what
a renderer spells. `scalar` and `index` are the expressions inside all three.
"""

from . import index  # noqa: F401 - its rules are part of the scalar language
