"""Sharing memory with other libraries, and pickles."""
