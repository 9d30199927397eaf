"""A chunk with other dtypes neither blocks the warm-up nor changes a column's kind."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import permutations
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skshrink import OnlineDiscriminantAnalysis, TableEncoder, make_stream_pipeline
from skshrink._base.dataframes import stack_rows

VALUES = {
    "int": [1, 2],
    "float": [0.5, 1.5],
    "bool": [True, False],
    "text": ["x", "y"],
    "date": [date(2024, 1, 1), date(2024, 1, 5)],
    "datetime": [datetime(2024, 1, 1, 8), datetime(2024, 1, 5)],
    "utc": [datetime(2024, 1, d, tzinfo=UTC) for d in (1, 2)],
    "oslo": [datetime(2024, 1, d, tzinfo=ZoneInfo("Europe/Oslo")) for d in (1, 2)],
    "duration": [timedelta(1), timedelta(2)],
    "null": [None, None],
    "nan": [np.nan, np.nan],
}
MAKE_FRAME = [pd.DataFrame, pl.DataFrame, pa.table]
MAKE_CATEGORICAL = {
    pd.DataFrame: pd.Categorical,
    pl.DataFrame: lambda values: pl.Series(values, dtype=pl.Enum(values)),
    pa.table: lambda values: pa.array(values).dictionary_encode(),
}


def make_chunks(make_frame):
    categorical = {
        v[1]: MAKE_CATEGORICAL[make_frame](v) for v in (["7", "8"], ["7", "z"])
    }
    return {name: make_frame({"c": v}) for name, v in (VALUES | categorical).items()}


@pytest.mark.parametrize("make_frame", MAKE_FRAME)
def test_a_chunk_is_rejected_or_preserved(make_frame):
    for (name, usual), (other_name, other) in permutations(
        make_chunks(make_frame).items(), 2
    ):
        if name in ("null", "nan"):
            continue
        model = make_stream_pipeline(TableEncoder(), OnlineDiscriminantAnalysis())
        learned = [usual, usual]
        kinds = model.partial_fit(usual, [0, 1]).partial_fit(usual, [0, 1])[0].kinds_
        with suppress(ValueError):
            model.partial_fit(other, [0, 1])
            learned.append(other)
        for _ in range(3):
            model.partial_fit(usual, [0, 1])
        is_codes = name in ("int", "bool") and other_name in ("text", "z")
        assert model[0].kinds_ == kinds or is_codes, (name, other_name)
        is_temporal = isinstance(VALUES.get(other_name, [0])[0], date | timedelta)
        if is_temporal and kinds["c"] == "category":
            continue  # the categories of such a chunk are named by their text
        expected = np.vstack([model[0].transform(chunk) for chunk in learned])
        actual = model[0].transform(stack_rows(learned))
        assert_array_equal(actual, expected, err_msg=f"{name}, {other_name}")


@pytest.mark.parametrize("make_frame", MAKE_FRAME)
@pytest.mark.parametrize("name", ["text", "datetime", "oslo", "duration", "float"])
def test_an_empty_chunk_does_not_change_the_dtype(make_frame, name):
    chunks = make_chunks(make_frame)
    stacked = stack_rows([chunks["nan"], chunks[name], chunks["null"]])
    expected = make_frame({"c": [None, None, *VALUES[name], None, None]})
    assert stacked.equals(expected)


def test_arrays_of_numbers_and_text_keep_their_values():
    assert stack_rows([np.array([[0.5]]), np.array([["a"]])]).tolist() == [[0.5], ["a"]]
