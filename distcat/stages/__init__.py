"""One file a stage: read from the run, call the methods, write to the run."""
