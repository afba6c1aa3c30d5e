"""A small tensor compiler: lazy NumPy-style expressions become a few readable kernels."""

from pathlib import Path as _Path

# In a checkout, `suggesters/` and `renderers/` lie beside this folder; a wheel has them inside it.
_root = _Path(__file__).resolve().parent.parent
if not (_root / "tensorc" / "renderers").is_dir():
    __path__.append(str(_root))
