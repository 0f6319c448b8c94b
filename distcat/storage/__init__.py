"""Where images come from and where a run keeps its work, all through fsspec."""
