"""The built-in passes, one a file. `tensorc/__init__.py` registers them as a user would."""
