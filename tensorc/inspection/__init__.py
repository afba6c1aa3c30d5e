"""Seeing inside a program: its source, its explanation, its saved form and its report. It is imported on first use."""

from .program import CompiledKernel, Program, compile, source

__all__ = ["CompiledKernel", "Program", "compile", "source"]
