import csv
import io

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from distcat.results.csv_text import as_csv

ROWS = st.tuples(
    st.text(' ,";\n\\a猫'),
    st.none() | st.integers(0, 2**40),
    st.none() | st.integers(0, 10_000).map(lambda steps: steps / 10_000),
    st.booleans(),
    st.none() | st.datetimes().map(lambda time: time.replace(year=2000, microsecond=0)),
)


@given(st.lists(ROWS, max_size=5))
def test_it_writes_what_pandas_would(rows):
    kinds = {"path": str, "count": "Int64", "share": float, "flag": bool, "time": "datetime64[ms]"}
    table = pd.DataFrame(rows, columns=list(kinds)).astype(kinds)
    assert as_csv(table, ()).decode() == table.to_csv(index=False, lineterminator="\n", date_format="%Y-%m-%dT%H:%M:%S")


def test_a_carriage_return_stays_in_its_cell():
    text = as_csv(pd.DataFrame({"path": ["a\rb"], "name": ["=1"]}), ["name"], header=False).decode()
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["a\rb", "'=1"]]


def test_free_text_may_repeat_or_be_missing():
    table = pd.DataFrame({"name": ["=1", None, "cat", "=1", "\xa0@a"]}, index=[7, 7, 3, 2, 1], dtype="string")
    assert as_csv(table, ["name"], header=False).decode().split("\n") == ["'=1", "", "cat", "'=1", "'\xa0@a", ""]
