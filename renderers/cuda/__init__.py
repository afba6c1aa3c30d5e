"""CUDA C++, compiled by NVRTC."""
