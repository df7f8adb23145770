"""Searching a live engine for faults: a specification, invented trials, and shrinking."""
