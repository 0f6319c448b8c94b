"""From the bytes of an image to its features. Arrays in, arrays out: no Dask and no storage."""
