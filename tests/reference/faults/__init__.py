"""The planted faults, one file a topic."""
