"""Running an engine: its session, its identity, its crashes, and the log of exchanges with it."""
