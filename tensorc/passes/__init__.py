"""Runs the passes of each phase, checks what they return, and keeps the orders that `batch_invariant` fixes."""
