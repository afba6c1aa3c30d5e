"""The file of a saved run: a signature, a version, a JSON header, little-endian arrays, and a SHA-256 of it all."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from typing import Any

import numpy as np

from .checks import Array

VERSION = 2
_SIGNATURE = b"\x89PBIT\r\n\x1a"
_LEAD = struct.Struct("<8sII")
"""The signature, the version and the header's length."""
_DIGEST_BYTES = 32
_DTYPES = ("|i1", "<u4", "<i8", "<f4", "<f8")


def encoded(header: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    arrays = {name: np.asarray(x, x.dtype.newbyteorder("<")) for name, x in arrays.items()}
    text = json.dumps({**header, "arrays": [[name, x.dtype.str, x.shape] for name, x in arrays.items()]}).encode()
    body = b"".join([_LEAD.pack(_SIGNATURE, VERSION, len(text)), text, *(x.tobytes() for x in arrays.values())])
    return body + hashlib.sha256(body).digest()


def decoded(content: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays, as the present version has them."""
    body = memoryview(content)[:-_DIGEST_BYTES]
    if not _SIGNATURE.startswith(content[: len(_SIGNATURE)]):
        raise ValueError("it is no saved run, or its signature is damaged")
    if len(body) < _LEAD.size or hashlib.sha256(body).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError("it is damaged or cut short: its checksum does not match")
    _, version, length = _LEAD.unpack_from(body)
    if not 1 <= version <= VERSION:
        raise ValueError(f"it has format version {version}, and this tensorc reads up to {VERSION}; upgrade tensorc")
    start = _LEAD.size + length
    header, arrays = json.loads(bytes(body[_LEAD.size : start])), {}
    for name, dtype, shape in header.pop("arrays"):
        if dtype not in _DTYPES:
            raise ValueError(f"it is damaged: its array {name!r} has the dtype {dtype!r}")
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), start).reshape(shape).astype(dtype[1:])
        start += arrays[name].nbytes
    return header, arrays if version == VERSION else _from_first_version(header, arrays)


def _from_first_version(header: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Array]:
    """There all replicas had the same settings, and the best state that annealing knew of was its last."""
    arrays |= {name: arrays[name][None] for name in ("settings.temperatures", "settings.clamp") if name in arrays}
    if header["settings"]["sampler"] == "anneal":
        energies, offset = arrays["energies"], header["model"]["offset"]
        arrays |= {"held.best": arrays["held.states"], "held.lowest": energies - offset, "best_energies": energies}
    return arrays


def packed(states: Array) -> Array:
    """32 spins a word along the last axis: the first in the lowest bit, and 1 for up."""
    octets = np.packbits(states > 0, axis=-1, bitorder="little")
    return np.pad(octets, [(0, 0)] * (octets.ndim - 1) + [(0, -octets.shape[-1] % 4)]).view("<u4")


def unpacked(words: Array, n: int) -> Array:
    if words.shape[-1] != -(-n // 32):
        raise ValueError(f"it is damaged: {words.shape[-1]} words do not hold {n} spins")
    return np.unpackbits(words.astype("<u4").view(np.uint8), axis=-1, count=n, bitorder="little").view(np.int8) * 2 - 1
