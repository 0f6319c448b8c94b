"""What needs the image-text model: its vectors for a run's images, and names and search from those."""
