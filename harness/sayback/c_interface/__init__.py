"""A library's C interface as data, and what a change of it does to a binding."""
