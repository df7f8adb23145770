"""The evidence for one finding, in a form that an engine's maintainer can run without sayback."""
