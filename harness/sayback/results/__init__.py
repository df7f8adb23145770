"""The report record, and everything that is made from it."""
