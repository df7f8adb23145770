"""A twin: a tiny model with the vocabulary and the chat template of a real one, which says any tokens on cue."""
