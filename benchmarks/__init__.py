"""Accuracy, speed and memory. Run each module with `python -m benchmarks.NAME`; DISTCAT_DATA names the data folder."""
