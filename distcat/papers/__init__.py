"""Studies: a grid of settings, repeated on draws from a folder of class folders, and scored against the classes."""
