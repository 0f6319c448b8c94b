"""Starting or joining Dask, checking its workers, and running a stage's tasks on them."""
