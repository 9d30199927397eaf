"""Renaming, dropping, removing and merging, during a warm-up and after it."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import (
    MaxAbsScaler,
    Normalizer,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import shuffle

from skshrink import (
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    make_stream_pipeline,
)
from skshrink.preprocessing import TableEncoder

X, y = shuffle(*load_wine(return_X_y=True), random_state=0)
NAMES = np.array(["red", "white", "rosé"])


def make_model(step=None, final=None, warm_up_rows=150):
    return make_stream_pipeline(
        step or StandardScaler(),
        final or OnlineDiscriminantAnalysis(),
        warm_up_rows=warm_up_rows,
    )


def fit_stream(model, X, y, **params):
    for start in range(0, len(y), 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10], **params)
    return model


def reload_with_memory_map(model, path):
    return joblib.load(*joblib.dump(model, path), mmap_mode="r")


def reload_with_skops(model, path):
    skops.io.dump(model, path)
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


def assert_same(model, expected):
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model[-1].class_count_, expected[-1].class_count_)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-7)


class Tasks(BaseEstimator):
    """Records the task of each row, and gives rows without an id to task 0."""

    def partial_fit(self, X, y, task=0):
        self.rows_ = [*getattr(self, "rows_", []), *np.broadcast_to(task, len(X))]
        self.tasks_ = list(dict.fromkeys(self.rows_))
        return self

    fit = partial_fit

    def drop_task(self, task):
        self.rows_ = [own for own in self.rows_ if own != task]
        self.tasks_.remove(task)

    def typicality(self, X):
        return X[:, 0]


def test_methods_exist_only_where_the_final_step_has_them():
    model = make_model(final=SGDClassifier())
    methods = "score_samples typicality transform merge remove rename_classes"
    for method in [*methods.split(), "drop_classes", "drop_task"]:
        assert not hasattr(model, method)


def test_scores_come_from_the_transformed_rows():
    model = fit_stream(make_model(), X, y)
    scaled = model[0].transform(X)
    assert_array_equal(model.score_samples(X), model[-1].score_samples(scaled))
    assert_array_equal(model.transform(X), model[-1].transform(scaled))
    assert_array_equal(
        fit_stream(make_model(final=Tasks()), X, y).typicality(X), scaled[:, 0]
    )
    with pytest.raises(NotFittedError):
        make_model(Normalizer(), Tasks()).typicality(X)


@pytest.mark.parametrize("at", [30, 160])
def test_a_rename_persists_through_replays(at):
    model = fit_stream(make_model(), X[:at], y[:at], classes=[0, 1, 2, 3])
    assert model.rename_classes({0: "red", 1: "white", 2: "red", 3: "none"}) is model
    labels = np.array(["red", "white", "red"])[y]
    expected = fit_stream(make_model(), X, labels, classes=["none"])
    assert_same(fit_stream(model, X[at:], labels[at:]), expected)


def test_a_dropped_class_leaves_no_row_and_no_trace_in_the_transformers():
    model = make_model().partial_fit(X[y == 1], NAMES[y[y == 1]], classes=[*NAMES, "z"])
    model.partial_fit(X[:40], NAMES[y[:40]], sample_weight=1.0 + y[:40])
    model.drop_classes("white")
    assert not any(row.tobytes() in pickle.dumps(model) for row in X[y == 1])
    kept = np.flatnonzero(y[:40] != 1)
    expected = make_model().partial_fit(
        X[kept], NAMES[y[kept]], classes=["z"], sample_weight=1.0 + y[kept]
    )
    for one in (model, expected):
        one.partial_fit(X[y != 1], NAMES[y[y != 1]])
    assert_same(model, expected)


def test_classes_declared_by_an_empty_batch_persist_through_replays():
    model = fit_stream(make_model(), X[:20], y[:20]).partial_fit([], [], classes=[7])
    assert list(fit_stream(model, X, y).classes_) == [0, 1, 2, 7]


def test_a_dropped_task_stays_dropped():
    model = make_model(final=Tasks())
    model.partial_fit(X[:2], y[:2], task="a").partial_fit(
        X[:3], y[:3], task=list("bab")
    )
    model.drop_task("a").partial_fit(X[:9], y[:9], task="c")
    assert model[-1].rows_ == list("bb" + 9 * "c")
    assert_allclose(model[0].mean_, np.r_[X[[0, 2]], X[:9]].mean(axis=0))


def test_dropping_a_task_whose_rows_had_no_id_ends_the_warm_up():
    model = make_model(final=Tasks()).partial_fit(X[:2], y[:2])
    model.partial_fit(X[2:4], y[2:4], task=1).drop_task(0)
    assert X[0].tobytes() not in pickle.dumps(model)
    assert fit_stream(model, X, y, task=1)[-1].tasks_ == [1]


@pytest.mark.parametrize(
    "step, convert",
    [
        (StandardScaler(), np.asarray),
        (MaxAbsScaler(), sparse.csr_array),
        (TableEncoder(), pd.DataFrame),
    ],
)
@pytest.mark.parametrize("weight", [None, 0.25])
def test_a_removal_persists_through_replays(step, convert, weight):
    model = make_model(clone(step), warm_up_rows=100)
    fit_stream(model, convert(X[:40]), y[:40]).remove(convert(X[5:25]), y[5:25], weight)
    weights = np.ones(len(y))
    weights[5:25] = 0 if weight is None else 0.75
    kept = np.flatnonzero(weights)
    expected = make_model(clone(step), warm_up_rows=100).partial_fit(
        convert(X[kept]), y[kept], sample_weight=weights[kept]
    )
    assert_same(model.partial_fit(convert(X[40:]), y[40:]), expected)


def test_removing_after_the_warm_up_and_without_labels():
    for warm_up_rows in (20, 150):
        model = make_model(None, OnlineShrinkageCovariance(), warm_up_rows)
        fit_stream(model, X[:40], y[:40]).remove(X[30:40]).partial_fit(X[40:])
        rows = model[0].transform(np.r_[X[:30], X[40:]])
        assert_allclose(model[-1].location_, rows.mean(axis=0), atol=1e-9)


def test_a_failed_edit_changes_nothing():
    model = fit_stream(make_model(), X[:100], y[:100])
    before = joblib.hash(model)
    with pytest.raises(ValueError, match="Row 1 of X is not among the rows learned"):
        model.remove([X[0], X[y == 0].mean(axis=0)], [y[0], 0])
    with pytest.raises(ValueError, match="not one of classes_"):
        model.drop_classes([0, 9])
    assert joblib.hash(model) == before


def test_rows_cannot_be_removed_behind_a_target_encoder():
    model = fit_stream(make_model(TargetEncoder()), X.round(), y)
    with pytest.raises(ValueError, match="behind step 'targetencoder'"):
        model.remove(X[:1].round(), y[:1])


@pytest.mark.parametrize(
    "step",
    [FrozenEstimator(StandardScaler().fit(X)), StandardScaler().fit(X), Normalizer()],
)
def test_pipelines_with_the_same_transformers_merge(step):
    one = fit_stream(make_model(step), X[:90], y[:90])
    other = pickle.loads(pickle.dumps(fit_stream(make_model(step), X[90:], y[90:])))
    before = joblib.hash(other)
    assert_same(
        one.merge(other).merge(make_model(step)), fit_stream(make_model(step), X, y)
    )
    assert joblib.hash(other) == before


@pytest.mark.parametrize("other_length", [20, 150])
def test_a_merge_persists_through_replays(other_length):
    one = fit_stream(make_model(TableEncoder()), X[:30], y[:30])
    other = fit_stream(
        make_model(TableEncoder(), None, other_length), X[30:60], y[30:60]
    )
    merged = make_model(TableEncoder()).merge(one).merge(other)
    assert_same(
        fit_stream(merged, X[60:], y[60:]), fit_stream(make_model(TableEncoder()), X, y)
    )
    assert one[-1].class_count_.sum() == 30


@pytest.mark.parametrize(
    "step, name",
    [
        (StandardScaler(), "standardscaler does"),
        (StandardScaler(with_mean=False), "standardscaler__with_mean does"),
        (MaxAbsScaler(), "maxabsscaler does"),
    ],
)
def test_pipelines_with_other_transformers_raise_with_their_name(step, name):
    model = fit_stream(make_model(), X[:90], y[:90])
    before = joblib.hash(model)
    with pytest.raises(ValueError, match=name):
        model.merge(fit_stream(make_model(step), X[90:], y[90:]))
    assert joblib.hash(model) == before


def test_encoders_that_learned_other_categories_and_dates_merge():
    def fit_shard(category, day):
        first = [["a", "2024-01-01"], ["b", "2024-01-09"]]
        model = make_model(TableEncoder()).fit(first, [0, 1])
        return model.partial_fit([[category, day]], [2])

    late, other = [["d", "2024-05-01"]], fit_shard("d", "2024-05-01")
    model = fit_shard("c", "2024-02-01")
    frozen = [make_model(FrozenEstimator(m[0])) for m in (model, other)]
    with pytest.raises(ValueError, match="frozenestimator does"):
        frozen[0].merge(frozen[1].fit(late, [0]))
    model.merge(other)
    assert model[0].categories_ == {"x0": ["a", "b", "c", "d"]}
    assert_array_equal(model[0].transform(late), other[0].transform(late))


@pytest.mark.parametrize(
    "step",
    [
        PCA(3),
        SimpleImputer(add_indicator=True),
        SplineTransformer(),
        SelectFromModel(DecisionTreeClassifier(random_state=0)),
        make_column_transformer((StandardScaler(), [0, 2]), (TableEncoder(), [1])),
    ],
)
@pytest.mark.parametrize("reload", [reload_with_memory_map, reload_with_skops])
def test_a_reloaded_transformer_is_equal(step, reload, tmp_path):
    model = make_model(clone(step)).fit(X, y)
    merged = reload(model, tmp_path / "model").merge(model)
    assert merged[-1].class_count_.sum() == 2 * len(y)
