"""Between a check and a target: supervision, identity, calibration, and the `say` and `embed` that checks call."""
