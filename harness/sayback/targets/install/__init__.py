"""Getting an engine once, into a cache: a release from conda-forge, PyPI or npm, or a commit of llama.cpp."""
