"""Running plans: devices, their buffers, and the caches of plans and of compiled kernels."""

from .interrupts import keep_ctrl_c

keep_ctrl_c()
