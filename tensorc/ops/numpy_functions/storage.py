"""NumPy's .npy and .npz files."""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorc as tc

__all__ = ["load", "save", "savez", "savez_compressed"]


def save(file: Any, arr: Any, allow_pickle: bool = False) -> None:
    """Write a tensor to a .npy file."""
    np.save(file, _storable("save", arr), allow_pickle)


def savez(file: Any, *args: Any, **keywords: Any) -> None:
    """Write tensors to a .npz file, under their keywords or as arr_0, arr_1 and so on."""
    np.savez(file, *[_storable("savez", x) for x in args], **{k: _storable("savez", x) for k, x in keywords.items()})


def savez_compressed(file: Any, *args: Any, **keywords: Any) -> None:
    """As `savez`, with compression."""
    named = {key: _storable("savez_compressed", x) for key, x in keywords.items()}
    np.savez_compressed(file, *[_storable("savez_compressed", x) for x in args], **named)


def _storable(name: str, x: Any) -> Any:
    array = np.asarray(x)
    if isinstance(x, tc.Tensor) and array.dtype.isbuiltin == 2:
        raise TypeError(f"{name}: NumPy's files have no {x.dtype}; cast it to float32, or pickle the tensor")
    return array


class _Archive(dict[str, Any]):
    """What `load` gives for a .npz file. As NumPy's, it has `files` and may stand in a `with`."""

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self, *exception: object) -> None:
        """The file is closed already."""

    def __enter__(self) -> _Archive:
        return self

    __exit__ = close


def load(file: Any, *, allow_pickle: bool = False, device: Any = None) -> Any:
    """The tensor in a .npy file, or a dict of those in a .npz file. What holds no numbers stays as NumPy reads it."""

    def converted(x: Any) -> Any:
        return tc.asarray(x, device=device) if isinstance(x, np.ndarray) and x.dtype.kind in "biufc" else x

    found = np.load(file, allow_pickle=allow_pickle)
    if not isinstance(found, np.lib.npyio.NpzFile):
        return converted(found)
    with found:
        return _Archive({name: converted(x) for name, x in found.items()})
