"""What a pickled tensor holds. Users store it, so it names only `tensorc.Tensor`, and its keys never change."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import DeviceError
from ..ir import graph
from ..ir.dtypes import DType, as_dtype
from ..runtime import devices
from ..runtime.device import Device
from ..tensor.tensor import Tensor, as_array


def state(x: Tensor) -> dict[str, Any]:
    words = x._read(own=False).reshape(-1).view(_word(x.dtype))
    elements = words.astype(f"<{_word(x.dtype)}", copy=False).tobytes()
    return {"dtype": x.dtype.name, "shape": x.shape, "device": x.device.name.partition("@")[0], "elements": elements}


def restore(x: Tensor, saved: dict[str, Any]) -> None:
    dtype, shape = as_dtype(saved["dtype"]), tuple(saved["shape"])
    words = np.frombuffer(saved["elements"], f"<{_word(dtype)}").astype(_word(dtype), copy=False)
    device = _device(saved["device"])
    Tensor.__init__(x, graph.input_(device.upload(words.view(dtype.dtype).reshape(shape)), shape, dtype), device)
    as_array(x)


def _word(dtype: DType) -> str:
    """The unit whose bytes are stored with the lowest first."""
    return f"u{dtype.real.itemsize}"


def _device(name: str) -> Device:
    """The tensor's own device, or where that is missing, the default if the user has set one."""
    try:
        return devices.resolve(name)
    except (DeviceError, ValueError) as error:
        if devices.chosen() is None:
            raise DeviceError(
                f'this pickle holds a tensor on "{name}", which does not start here. To load it on another device, '
                f'do so under `with tc.options(device="cpu"):`. ({error})'
            ) from None
    return devices.resolve()
