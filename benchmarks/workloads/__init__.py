"""What is computed, as each library's own users would write it."""

from . import (
    arrays,
    attention,
    derivatives,
    encoder,
    fourier,
    gpt2,
    layers,
    linear_algebra,
    mlp,
    narrow,
    products,
    programs,
    quasim,
    scans,
    sorting,
    spins,
)
from .base import Shape, Workload

__all__ = ["WORKLOADS", "Shape", "Workload"]

_MODULES = arrays, products, mlp, encoder, attention, layers, narrow, gpt2, programs, scans, quasim, spins
_LIBRARIES = derivatives, fourier, linear_algebra, sorting
WORKLOADS: dict[str, Workload] = {
    name: workload for module in (*_MODULES, *_LIBRARIES) for name, workload in module.WORKLOADS.items()
}
