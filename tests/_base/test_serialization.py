"""State that holds objects of pandas and pyarrow survives pickle and skops."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_array_equal

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    TableEncoder,
    make_stream_pipeline,
)
from skshrink._base.record import from_plain, to_plain

DAYS = pd.date_range("2024", periods=2)
FRAME = pd.DataFrame(
    {
        "float": np.float32([1.5, np.nan]),
        "str": ["x", None],
        "string": pd.array(["x", None], "string"),
        "object": [DAYS[0], pd.NA],
        "text_object": pd.Series(["x", "y"], dtype=object),
        "category": pd.Categorical(["x", None], ["y", "x"], ordered=True),
        "bins": pd.cut([1, 2], 2),
        "date": DAYS,
        "zoned": DAYS.tz_localize("Europe/Oslo"),
        "duration": DAYS - DAYS[0],
        "period": DAYS.to_period("M"),
        "nullable": pd.array([2**60 + 1, None], "Int64"),
        "sparse": pd.arrays.SparseArray([0, 1.5], fill_value=0),
        "arrow": pd.array([Decimal(1), None], pd.ArrowDtype(pa.decimal128(5, 2))),
    }
)


def reload_with_pickle(value):
    return pickle.loads(pickle.dumps(value))


def reload_with_skops(value):
    saved = skops.io.dumps(value)
    return skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))


@pytest.mark.parametrize("reload", [reload_with_pickle, reload_with_skops])
@pytest.mark.parametrize(
    "index",
    [[3, 3], DAYS.rename("day"), pd.MultiIndex.from_tuples([(1, "a"), (1, "b")])],
)
def test_a_pandas_frame_is_restored_exactly(reload, index):
    frame = FRAME.set_axis(index)
    restored = from_plain(reload(to_plain(frame)))
    pd.testing.assert_frame_equal(restored, frame, check_exact=True, check_freq=False)


@pytest.mark.parametrize(
    "value",
    [
        {False: 20, True: 1},
        {1: "a", "1": "b", (1, 2): None, None: 0},
        pd.Timedelta(1, "ns"),
        DAYS.tz_localize("Europe/Oslo")[0],
        np.array([["a"], ["b"]], "T"),
        pd.Series([True], [7], name="y"),
        pa.table({"a": pa.array(["x", None]).dictionary_encode()}),
    ],
)
def test_other_values_are_restored(value):
    assert repr(from_plain(reload_with_skops(to_plain(value)))) == repr(value)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_warm_up_resumes_after_skops(convert):
    table = convert(
        FRAME[["float", "str", "category", "zoned"]].assign(y=[True, False])
    )
    model = make_stream_pipeline(TableEncoder(), OnlineDiscriminantAnalysis())
    restored = reload_with_skops(model.partial_fit(table, table["y"]))
    for each in model, restored:
        each.partial_fit(table, table["y"])
    assert_array_equal(restored.predict_proba(table), model.predict_proba(table))


def test_boolean_class_weights_survive_skops():
    model = ClusterSelectClassifier(class_weight={False: 20, True: 1})
    assert reload_with_skops(model).class_weight == model.class_weight


def test_a_duration_halflife_survives_skops():
    table = pd.DataFrame(np.eye(2), DAYS)
    model = OnlineShrinkageCovariance(halflife=pd.Timedelta("5D")).fit(table)
    restored, later = reload_with_skops(model), table.shift(freq="9D")
    assert_array_equal(
        restored.partial_fit(later).covariance_, model.partial_fit(later).covariance_
    )
