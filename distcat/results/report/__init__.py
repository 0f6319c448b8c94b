"""report/index.html, and the scripts beside it that hold its data. The page itself is in page/."""
