"""One outline of a report, and one file for each format."""
