"""Tests of how targets are named, started and stopped, and of judging one with its own model."""
