"""Showing that a patched file computes what the NumPy reference does."""
