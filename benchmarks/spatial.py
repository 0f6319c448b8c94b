"""Spatial scoring beside OpenCV's matcher and RANSAC, on the same features, iterations and core."""
