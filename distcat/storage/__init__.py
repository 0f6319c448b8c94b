"""The run: its tables, their keys, its snapshot and its lease, all through fsspec."""
