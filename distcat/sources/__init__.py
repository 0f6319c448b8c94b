"""What users point at: folders, archives, lists and Parquet files, all through fsspec."""
