"""The schedules that are worth timing. `runtime/autotune/` times them."""
