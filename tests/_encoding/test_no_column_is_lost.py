"""Each column's values stay distinct, or an error names it, a value and a remedy."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skshrink import TableEncoder

START = pd.Timestamp("2019-12-25")


def format_date(date_format, step):
    return lambda n: (START + n * pd.Timedelta(step)).strftime(date_format)


#: Each maps distinct integers below 1,000 to distinct values.
GENERATORS = [
    int,
    lambda n: n / 8,
    lambda n: START + n * pd.Timedelta("1507min"),
    lambda n: (START + n * pd.Timedelta("30min")).tz_localize("UTC"),
    lambda n: (START + n * pd.Timedelta("61s")).time(),
    lambda n: n * pd.Timedelta("1507min"),
    lambda n: pd.Period("1980-01", "M") + n,
    lambda n: pd.Interval(n, n + 1),
    *(template.format for template in ["m{}", "{} kg", "{}kg", "R$ {}.50", "{},5"]),
    *(template.format for template in ["{}%", "10.0.0.{}", "order {} is late", "{}-7"]),
    *(format_date(f, "1507min") for f in ["%d.%m.%y", "%Y/%m/%d", "%c", "%j of %Y"]),
    *(format_date(f, "61s") for f in ["%H:%M", "%I:%M:%S %p", "%Hh%M"]),
]


def read_as_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


CONVERTERS = [
    pd.DataFrame,
    read_as_csv,
    lambda table: table.astype("category"),
    lambda table: pl.DataFrame(table.astype(str).to_dict("list")),
]


@pytest.mark.filterwarnings("ignore:Column.*identifier")
@settings(max_examples=200)
@given(
    generators=st.lists(st.sampled_from(GENERATORS), min_size=1, max_size=3),
    convert=st.sampled_from(CONVERTERS),
    n_values=st.sampled_from([2, 20, 200, 700]),
    n_first_rows=st.sampled_from([1, 30, 600]),
    is_sorted=st.booleans(),
    learns_all_rows=st.booleans(),
    max_categories=st.sampled_from([1, 10, 128]),
)
def test_no_column_is_lost(
    generators,
    convert,
    n_values,
    n_first_rows,
    is_sorted,
    learns_all_rows,
    max_categories,
):
    codes = np.random.default_rng(0).permutation(700) % n_values
    codes = np.sort(codes) if is_sorted else codes
    columns = {f"c{j}": list(map(g, range(n_values))) for j, g in enumerate(generators)}
    values = pd.DataFrame(columns)
    encoder = TableEncoder(max_categories=max_categories)
    first = convert(values.iloc[codes[:n_first_rows]])
    try:
        first_output = encoder.fit_transform(first)
        if learns_all_rows:
            encoder.partial_fit(convert(values.iloc[codes]))
        for name in columns:  # only this column varies
            table = values.iloc[[0] * n_values].assign(**{name: columns[name]})
            assert len(np.unique(encoder.transform(convert(table)), axis=0)) == n_values
    except ValueError as error:
        message = str(error)
    else:
        np.testing.assert_array_equal(encoder.transform(first), first_output)
        return
    assert message.startswith("Column 'c")
    assert " holds " in message
    assert "column_kinds" in message
