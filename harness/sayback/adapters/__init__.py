"""Adapters: programs that put a binding behind the JSON-lines protocol. They import nothing from sayback."""
