"""The constants of the graph and the cut that were chosen by their results. `benchmarks/constants.py` varies them."""

MULTIMODAL_WEIGHT = 1.5  # The length of an image-text model's vector beside DINOv2's 1, where a run has both.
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

# Of `classify` and `name`. A logit is 100 times a cosine of the image-text model, which is about its own scale.
NAME_BIAS = 1.5  # The most logits by which a class's name is taken to be favoured, or not, on every image.
SHARPNESS = 10.0  # Logits for each unit of cosine with a class's prototype, or of the regression on its examples.
NAMED_FIT = (
    3.0,
    1.2,
)  # Log-odds of membership for each tolerance of shortfall, and the shortfall at which they are even.
WORD_TOLERANCE = 1.5, 0.5  # Logits beside the vocabulary's best word, and how many more for each that the class trails.
RANGE_TOLERANCE = 0.45  # The share of the way from a class's best images to the archive's mean.
ABSENT = 7.5  # No image is of a class whose name trails the vocabulary by so many logits on its best images.
SHOWN_FIT = 6.0, 0.55  # As NAMED_FIT, for the likeness to examples as a share of the best members'.
MEMBER = 0.6  # The log-odds from which an image is in its class.
HUBNESS = 0.25  # The share of a word's mean logit over the categories that counts against it.
WORD_FITS = 5.0  # The logit under which a word does not fit a category.
PEOPLE = 5.5  # A category shows people where a word for a person comes within so many logits of its best word.
