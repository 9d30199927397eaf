"""A nested step gets the columns that its ColumnTransformer selects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import FunctionTransformer

from skshrink import OnlineDiscriminantAnalysis, TableEncoder, make_stream_pipeline
from skshrink._pipeline.steps import iter_leaf_inputs


@pytest.mark.parametrize(
    "columns",
    [
        "b",
        1,
        ["c", "a"],
        [-1, 0],
        np.array(["b"]),
        np.array([True, False, True]),
        slice(1, None),
        slice("a", "b"),
        make_column_selector("[bc]"),
    ],
)
def test_every_way_to_choose_columns(columns):
    frame, given = pd.DataFrame(np.eye(3), columns=list("abc")), []
    spy = FunctionTransformer(lambda X: given.append(X) or np.zeros((3, 1)))
    step = make_column_transformer((spy, columns)).fit(frame)
    [(_, _, own)] = iter_leaf_inputs("step", step, frame)
    assert own.equals(given[0])
    [(_, _, reordered)] = iter_leaf_inputs("step", step, frame[["c", "a", "b"]])
    assert reordered.equals(given[0])


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("warm_up_rows", [2, 6])
def test_columns_are_found_by_name(library, warm_up_rows):
    table = library.DataFrame({"id": [1, 2], "x": [0.5, 1.5], "c": ["u", "v"]})
    later = library.DataFrame({"c": ["w", "w"], "x": [0.7, 1.7]})
    step = make_column_transformer((TableEncoder(), ["c"]), ("passthrough", ["x"]))
    model = make_stream_pipeline(
        step, OnlineDiscriminantAnalysis(), warm_up_rows=warm_up_rows
    )
    for chunk in table, later, table:
        model.partial_fit(chunk, [0, 1])
    assert step.transformers_[0][1].categories_ == {"c": ["u", "v", "w"]}
    with pytest.raises(ValueError, match=r"lacks the selected columns \['c'\]"):
        model.partial_fit(table[["id", "x"]], [0, 1])
