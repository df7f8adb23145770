"""Miniatures that are derived from a GGUF header, by rules that name no architecture."""
