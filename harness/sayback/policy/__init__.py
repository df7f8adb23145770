"""What raw results mean: known failures, editions, the gate's rules and the verdict. Nothing here runs a check."""
