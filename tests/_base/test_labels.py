import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skshrink._base import Labels


@given(st.lists(st.lists(st.text("abc", min_size=1, max_size=3)), min_size=1))
def test_class_indices_never_change_and_classes_stay_sorted(batches):
    labels, encoded = Labels.empty(), []
    for batch in batches:
        labels, class_indices = labels.encode(batch)
        encoded.append(class_indices)
    for batch, class_indices in zip(batches, encoded):
        assert labels.by_index[class_indices].tolist() == batch
    assert labels.classes.tolist() == sorted(set().union(*batches))


def test_integral_floats_and_wider_integers_extend_small_integers():
    labels, _ = Labels.empty().encode(np.array([1, 2], dtype=np.uint8))
    labels, class_indices = labels.encode([2.0, 300.0])
    assert_array_equal(class_indices, [1, 2])
    assert labels.classes.dtype.kind == "i"
    assert_array_equal(labels.classes, [1, 2, 300])


def test_dates_are_labels():
    days = np.array(["2020-01-02", "2020-01-01"], dtype="datetime64[D]")
    labels, class_indices = Labels.empty().encode(days)
    assert_array_equal(labels.by_index[class_indices], days)


@pytest.mark.parametrize(
    "y, message",
    [
        (["a", 1], "mixes types"),
        (["a", np.nan], "missing"),
        ([None, None], "missing"),
        (pd.Series(["a", None], dtype="string"), "missing"),
        ([1.0, np.nan], "NaN"),
        ([1.0, np.inf], "infinity"),
        (np.array(["a", None], np.dtypes.StringDType(na_object=None)), "missing"),
        ([object(), object()], "cannot be sorted"),
        ([0.5, 1.0], "continuous"),
        (np.arange(20_000), "limit is 10,000"),
    ],
)
def test_invalid_labels_raise_with_the_cause(y, message):
    with pytest.raises(ValueError, match=message):
        Labels.empty().encode(y)


def make_labels(*batches):
    labels = Labels.empty()
    for batch in batches:
        labels, _ = labels.encode(batch)
    return labels


@pytest.mark.parametrize(
    "batches, dtype_kind",
    [
        ([np.uint64([1]), [2**60 + 3]], "i"),
        ([[2**60 + 3], np.uint64([2**60 + 4, 2**63 + 1])], "u"),
        ([[-1], np.uint64([2**63 + 1, 2**63 + 2])], "O"),
        ([[-1, 2**63 + 1], [3.0]], "O"),
        ([[np.uint64(2**60 + 1), np.int64(2**60 + 2)]], "i"),
        ([[1.0, 2**60 + 1]], "i"),
        ([[2.0**60], [2**60 + 1]], "i"),
        ([[1.0], [2]], "f"),
        ([[1], [1e30]], "O"),
    ],
)
def test_integers_stay_exact(batches, dtype_kind):
    labels = make_labels(*batches)
    assert labels.classes.dtype.kind == dtype_kind
    assert labels.classes.tolist() == sorted(int(v) for b in batches for v in b)
    for batch in batches:
        same, class_indices = labels.encode(batch)
        assert same is labels
        assert labels.by_index[class_indices].tolist() == list(map(int, batch))


def test_classes_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        make_labels([1, 2]).classes[0] = 7


@pytest.mark.parametrize("y", [[True], np.array([True]), pd.Series([True]), [1, True]])
def test_true_is_not_the_known_label_one(y):
    with pytest.raises(ValueError, match="one type of label"):
        make_labels([0, 1]).encode(y)


def test_a_masked_label_is_missing():
    with pytest.raises(ValueError, match="masked"):
        make_labels([0, 1]).encode(np.ma.masked_equal([0, 1], 1))


@pytest.mark.parametrize(
    "mapping, by_index, new_indices",
    [
        ({}, ["c", "a", "b"], [0, 1, 2]),
        ({"a": "longer"}, ["c", "longer", "b"], [0, 1, 2]),
        ({"a": "c", "c": "a"}, ["a", "c", "b"], [0, 1, 2]),
        ({"c": "b"}, ["b", "a"], [0, 1, 0]),
        (pd.Series({"a": 2, "b": 2, "c": 7}), [7, 2], [0, 1, 1]),
    ],
)
def test_rename_swaps_and_merges_classes(mapping, by_index, new_indices):
    labels, class_indices = make_labels(["c"], ["a", "b"]).rename(mapping)
    assert labels.by_index.tolist() == by_index
    assert class_indices.tolist() == new_indices


def test_dates_can_be_renamed():
    days = np.array(["2020-01-01", "2020-01-02"], dtype="datetime64[ns]")
    labels, _ = make_labels(days).rename({days[0]: days[1]})
    assert_array_equal(labels.classes, days[1:], strict=True)


@pytest.mark.parametrize("dropped", ["aa", ["aa", "aa"], {"aa"}, np.array(["aa"])])
def test_dropping_preserves_the_order_of_other_classes(dropped):
    labels, class_indices = make_labels(["c"], ["aa", "b"]).drop(dropped)
    assert labels.by_index.tolist() == ["c", "b"]
    assert class_indices.tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    "method, argument, message",
    [
        ("rename", {"z": "a"}, "'z', which is not one of classes_"),
        ("rename", {1: "a"}, "one type of label"),
        ("rename", {"a": 1}, "mixes types"),
        ("rename", {"a": None}, "missing"),
        ("rename", {"a": ["x"]}, "single labels"),
        ("rename", {"a": 0.5, "b": 1}, "continuous"),
        ("rename", ["a", "b"], "must be a dict"),
        ("drop", ["z"], "'z', which is not one of classes_"),
        ("drop", ["a", "b"], "every class"),
    ],
)
def test_invalid_changes_raise_with_the_cause(method, argument, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(make_labels(["a", "b"]), method)(argument)


@pytest.mark.parametrize("blank", ["", " ", "\xa0"])
def test_a_blank_label_raises(blank):
    with pytest.raises(ValueError, match="blank label"):
        Labels.empty().encode(["a", blank])


@pytest.mark.parametrize("spelling", ["cafe\u0301 noir", "café\xa0noir", "café noir "])
def test_labels_that_differ_only_invisibly_raise(spelling):
    known, _ = Labels.empty().encode(["café noir"])
    for labels, y in (known, [spelling]), (Labels.empty(), ["café noir", spelling]):
        with pytest.raises(ValueError, match="Unicode normalization"):
            labels.encode(y)
