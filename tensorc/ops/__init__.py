"""The functions of the Array API and of NumPy: they check and word errors, promote dtypes, and build graph nodes."""
