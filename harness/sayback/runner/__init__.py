"""From settings to a verdict: a run, a gate, a bisection, and sharing out their work."""
