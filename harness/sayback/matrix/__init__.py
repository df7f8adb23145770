"""Many reports as one grid: checks against targets."""
