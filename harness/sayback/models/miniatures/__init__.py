"""Miniatures: models of a few megabytes with a real architecture's graph, seeded weights and a NumPy pass."""
