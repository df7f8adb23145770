"""The report record: loading it, its verdict, merging and snapshots."""
