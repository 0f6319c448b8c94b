"""The names under which tables hold paths and labels."""

import re
from collections.abc import Sequence

# Headers without case, spaces or punctuation. An earlier group wins over a later one.
PATH_HEADERS = (
    re.compile(r"path"),
    re.compile(r"(file|image|img|photo|picture|full|relative|absolute)?(paths?|urls?|uri|location)"),
    re.compile(r"(image|img|photo|picture)?(files?|filenames?)"),
    re.compile(r"(image|img|photo|picture)(s|name)?"),
)
LABEL_HEADERS = (
    re.compile(r"labels?"),
    re.compile(r"(true|class)labels?|label(name)?|class(es|name)?|truth|groundtruth"),
    re.compile(r"categor(y|ies)(name)?|target|tag|(label|class|category)(id|index)"),
)


def named(header: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> list[int]:
    """The columns that the best fitting pattern names."""
    names = [re.sub(r"[\s_#-]", "", cell).lower() for cell in header]
    columns = ([at for at, name in enumerate(names) if pattern.fullmatch(name)] for pattern in patterns)
    return next(filter(None, columns), [])
