"""C for the host processor."""
