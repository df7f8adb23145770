"""Checks: how they are declared, listed, selected and planned, and how one case becomes a result."""
