"""Features in combination: trials, the oracle that judges them, and the searches of the suite and of the fuzzer."""
