"""The constants of the graph and the cut that were chosen by their results. `benchmarks/constants.py` varies them."""

SPATIAL_POWER = 2.0  # Candidates are ranked by vector distance times the spatial score to this power.
REACH = 0.14  # Edge weights fall by a factor of e over this share of the shortlist.
SAME_CATEGORY = 0.09  # The affinity from which two groups are one category.
PARTS = 8  # A category is divided into this many, on average, when its borders are checked.
MARGIN = 2.0  # A border of the normalised cut gives way to another whose affinity is this many times lower.
SEPARATED = 0.12  # Categories are well separated when less than this share of the edge weight runs between them.
CLEANER = 0.75  # Merging without regard to size must sever under this share of the weight that the cut does.
OVERSHOOT = 1.8  # And k must be under this many times the natural number.
UNRELATED = 0.2  # An image is as likely in no category as in one with which it has this cosine.
SOFTNESS = 0.1  # The odds of an image's category grow by a factor of e with each such lead in cosine.
