"""p-bits: Ising models and QUBOs, and samplers that draw from exp(-E / T) without leaving the device."""

from .model import Model, propensities
from .reading import read
from .run import History, Run, load
from .samplers import anneal, gillespie, resume, sample, temper

__all__ = [
    "History",
    "Model",
    "Run",
    "anneal",
    "gillespie",
    "load",
    "propensities",
    "read",
    "resume",
    "sample",
    "temper",
]
