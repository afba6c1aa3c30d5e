"""What to tell someone who asks for a name of NumPy's that tensorc lacks."""

from __future__ import annotations

import numpy as np

_ON_THE_HOST = "NumPy's own takes tensors, and tc.asarray brings its result back"
_ADVICE = {
    "lib": "for windows there is tc.sliding_window_view",
    "ma": "write tc.where, a reduction's where=, or tc.nanmean and its kin",
    "matrix": "write @ on tensors",
    "vectorize": "write the function with tc.where, or map it with tc.vmap",
    "piecewise": "there is tc.select",
    "longdouble": "the widest float is tc.float64",
}


def missing(name: str) -> AttributeError:
    plain = f"module 'tensorc' has no attribute {name!r}"
    if name in ("jacfwd", "jacrev"):
        return AttributeError(f"{plain}: tc.jacobian takes whichever mode is cheaper")
    if name.startswith("_") or name not in dir(np):
        return AttributeError(plain)
    return AttributeError(f"{plain}: numpy.{name} is not part of tensorc; {_ADVICE.get(name, _ON_THE_HOST)}")
