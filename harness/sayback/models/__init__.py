"""Fixture spec -> vocabulary -> weights -> GGUF, and the NumPy references."""
