"""`twin`: making the twin of a user's model speak, and judging what the engine makes of that."""
