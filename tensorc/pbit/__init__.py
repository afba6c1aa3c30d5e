"""p-bits: Ising models and QUBOs, and samplers that draw from exp(-E / T) without leaving the device."""

from .model import Model, propensities

__all__ = ["Model", "propensities"]
