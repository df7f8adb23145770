"""Finding, installing and starting engines. Each kind of target has the file of its name."""
