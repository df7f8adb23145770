"""The conformance checks, one file a topic. Installed, they are `pytest --pyargs sayback.suites`."""
