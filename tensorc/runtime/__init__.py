"""Running plans: devices, their buffers, and the caches of plans and compiled kernels."""
