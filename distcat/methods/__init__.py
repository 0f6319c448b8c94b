"""The algorithms. Arrays in, arrays out: no Dask and no storage."""
