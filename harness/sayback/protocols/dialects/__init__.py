"""The HTTP APIs, one pure file each."""
