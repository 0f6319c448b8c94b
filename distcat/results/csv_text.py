"""CSV as pandas writes it, but by Arrow's kernels, which format a whole column at once.

Arrow's own writer would quote all text.
"""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distcat.storage.texts import each_distinct

# Where a spreadsheet would start a formula. In many locales it also starts a new cell at a semicolon.
_FORMULA = re.compile(r"""(^|;)(["\s]*[=+\-@])""")
_NEEDS_QUOTES = '[",\r\n]'


def as_csv(table: pd.DataFrame, free_text: Sequence[str], *, header: bool = True) -> bytes:
    """A spreadsheet takes nothing in the `free_text` columns for a formula."""
    inert = table.assign(**{name: _inert(table[name]) for name in free_text})
    columns = pa.Table.from_pandas(inert, preserve_index=False).columns
    lines = pc.binary_join_element_wise(*map(_cells, columns), ",").to_pylist()
    return "\n".join([",".join(table.columns)] * header + lines + [""]).encode()


def _inert(texts: pd.Series) -> pd.Series:
    return each_distinct(texts, lambda text: _FORMULA.sub(r"\1'\2", text))


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = column.cast(pa.string())
    if pa.types.is_timestamp(column.type):
        texts = pc.strftime(column.cast(pa.timestamp("s")), "%Y-%m-%dT%H:%M:%S")
    elif pa.types.is_boolean(column.type):
        texts = pc.ascii_capitalize(texts)
    elif pa.types.is_floating(column.type):
        texts = pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0")
    elif pc.any(needs_quotes := pc.match_substring_regex(texts, _NEEDS_QUOTES)).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        texts = pc.if_else(needs_quotes, quoted, texts)
    return texts.fill_null("")
