import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import MiniBatchKMeans
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from skshrink import (
    OnlineDiscriminantAnalysis,
    PCPClassifier,
    StreamPipeline,
    make_stream_pipeline,
)
from skshrink._base.migrations.pipeline import from_format_1
from skshrink._pipeline.constant_columns import ConstantColumns

X, y = load_wine(return_X_y=True)
SCALERS = [StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler]


class Recorder(BaseEstimator):
    """Records every learning call."""

    __metadata_request__partial_fit = {"sample_weight": None}

    def partial_fit(self, X, y=None, **params):
        rows = X.toarray() if sparse.issparse(X) else np.array(X)
        self.calls_ = [*getattr(self, "calls_", []), (rows, y, params)]
        return self

    def fit(self, X, y=None, **params):
        self.calls_ = []
        return self.partial_fit(X, y, **params)

    @property
    def rows(self):
        return np.vstack([rows for rows, _, _ in self.calls_])


def fit_stream(model, X, y=y, size=10, **params):
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size], y[start : start + size], **params)
    return model


@pytest.mark.parametrize("size", [1, 7, 200])
@pytest.mark.parametrize("step", [StandardScaler(), PCA(5), IncrementalPCA(5)])
@pytest.mark.filterwarnings("error")
def test_final_step_always_matches_the_transformers(step, size):
    model = make_stream_pipeline(clone(step), Recorder(), warm_up_rows=42)
    for stop in range(size, 60 + size, size):
        model.partial_fit(X[stop - size : stop], y[stop - size : stop])
        assert_allclose(model[-1].rows, model[0].transform(X[:stop]), atol=1e-8)


def test_transformers_are_fitted_on_the_warm_up_and_then_fixed():
    model = fit_stream(
        make_stream_pipeline(StandardScaler(), Recorder(), warm_up_rows=45), X
    )
    assert_allclose(model[-1].rows, StandardScaler().fit(X[:50]).transform(X))


def test_warm_up_rows_are_dropped_when_it_ends():
    model = make_stream_pipeline(StandardScaler(), MiniBatchKMeans(2), warm_up_rows=50)
    assert X[3].tobytes() in pickle.dumps(fit_stream(model, X[:40]))
    assert X[3].tobytes() not in pickle.dumps(fit_stream(model, X[40:60]))


def test_steps_learn_in_place():
    scaler, final = StandardScaler(), Recorder()
    fit_stream(make_stream_pipeline(scaler, final), X[:40])
    assert_allclose(final.rows, scaler.transform(X[:40]))


def test_steps_that_overwrite_their_input_do_not_modify_the_buffered_rows():
    model = make_stream_pipeline(StandardScaler(copy=False), Recorder())
    fit_stream(model, X[:80].copy())
    assert_allclose(model[-1].rows, StandardScaler().fit_transform(X[:80]))


@pytest.mark.parametrize(
    "step",
    [StandardScaler().fit(X), FrozenEstimator(PCA(3).fit(X)), Normalizer()],
    ids=["fitted", "frozen", "stateless"],
)
@pytest.mark.parametrize("next_step", [None, "passthrough", MaxAbsScaler()])
def test_fitted_and_stateless_steps_only_transform(step, next_step):
    expected = step.transform(X)
    next_step = clone(next_step, safe=False)
    model = fit_stream(make_stream_pipeline(step, next_step, Recorder()), X)
    assert_array_equal(step.transform(X), expected)
    if isinstance(next_step, MaxAbsScaler):
        expected = next_step.transform(expected)
    assert_allclose(model[-1].rows, expected)


@pytest.mark.parametrize("Scaler", SCALERS)
def test_a_column_that_varies_late_changes_no_scaler(Scaler):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    rows[:50, 1] = 0
    model = fit_stream(
        make_stream_pipeline(Scaler(), Recorder(), warm_up_rows=30), rows
    )
    assert_allclose(model[-1].rows, Scaler().fit(rows[:30]).transform(rows))


def test_rows_of_zero_weight_do_not_shape_the_scaler():
    rows = np.array([[0, 5], [2, 5], [99, 99]])
    model = make_stream_pipeline(StandardScaler(), Recorder(), warm_up_rows=3)
    model.partial_fit(rows[:2]).partial_fit(rows[2:3], sample_weight=[0])
    assert_allclose(model[0].mean_, [1, 5])


def test_metadata_reaches_the_final_step_with_its_own_rows():
    model = make_stream_pipeline(StandardScaler(), Recorder())
    model.partial_fit(X[:1], y[:1], [0, 1], task="a")
    model.partial_fit(X[1:2], y[1:2], sample_weight=[2])
    assert [params for _, _, params in model[-1].calls_] == [
        {"classes": [0, 1], "task": "a"},
        {"sample_weight": [2]},
    ]


def test_fit_ends_a_warm_up_and_takes_bare_metadata():
    model = fit_stream(make_stream_pipeline(StandardScaler(), Recorder()), X[:10])
    weights = np.arange(100.0)
    model.fit(X[:100], y[:100], sample_weight=weights, task="a")
    assert set(model[-1].calls_[0][2]) == {"sample_weight", "task"}
    scaler = StandardScaler().fit(X[:100], sample_weight=weights)
    assert_allclose(fit_stream(model, X[100:])[-1].rows, scaler.transform(X))


@pytest.mark.parametrize("method", ["fit_transform", "fit_predict"])
def test_other_ways_to_fit_end_a_warm_up_too(method):
    model = fit_stream(
        make_stream_pipeline(StandardScaler(), MiniBatchKMeans(2)), X[:10]
    )
    assert len(getattr(model, method)(X)) == len(X)
    assert_allclose(fit_stream(model, X[:50])[0].mean_, X.mean(axis=0))


@pytest.mark.parametrize("routing", [False, True])
def test_task_reaches_fit_task_predict_and_score(routing):
    X, y = load_digits(n_class=2, return_X_y=True)
    model = make_stream_pipeline(StandardScaler(), PCPClassifier((16,), random_state=0))
    with config_context(enable_metadata_routing=routing):
        model.fit_task(X, y, task="plain").fit_task(X, 1 - y, task="flipped")
        assert model.score(X, y, task="plain") > 0.95
        assert model.score(X, y, task="flipped") < 0.05
        assert np.mean(model.predict(X, task="flipped") == y) < 0.05


@pytest.mark.parametrize("library", [pd, pl])
def test_categories_may_appear_throughout_the_warm_up(library):
    frame = library.DataFrame({"town": list("aaaaab")})
    model = fit_stream(make_stream_pipeline(OneHotEncoder(), Recorder()), frame, size=1)
    assert_array_equal(model[-1].rows, [[1, 0]] * 5 + [[0, 1]])


@pytest.mark.parametrize(
    "vectorizer", [HashingVectorizer(alternate_sign=False), TfidfVectorizer()]
)
def test_text_streams(vectorizer):
    model = make_stream_pipeline(vectorizer, MultinomialNB())
    model.partial_fit(["good film"], ["yes"], classes=["no", "yes"])
    model.partial_fit(["dull film"], ["no"])
    assert model.predict(["dull", "good"]).tolist() == ["no", "yes"]


def test_rows_may_be_token_lists_of_any_length():
    hasher = FeatureHasher(16, input_type="string")
    rows = [["a"], ["b", "c"], ["d", "e"], ["f", "g"]]
    model = make_stream_pipeline(hasher, Recorder())
    model.partial_fit(rows[:2]).partial_fit(rows[2:])
    assert_array_equal(model[-1].rows, hasher.transform(rows).toarray())


def test_sparse_rows_equal_dense_ones():
    model = make_stream_pipeline(MaxAbsScaler(), Recorder(), warm_up_rows=50)
    expected = fit_stream(clone(model), X)[-1].rows
    assert_allclose(fit_stream(model, sparse.csr_matrix(X))[-1].rows, expected)


def test_changing_a_transformer_in_mid_stream_raises_with_its_name():
    model = fit_stream(make_stream_pipeline(StandardScaler(), Recorder()), X)
    model.set_params(standardscaler__with_mean=False)
    with pytest.raises(ValueError, match="standardscaler__with_mean was changed"):
        model.partial_fit(X, y)
    model.fit(X, y).partial_fit(X, y)
    assert model[-1].rows.min() > 0


def test_a_trained_final_step_is_never_reset():
    model = make_stream_pipeline(StandardScaler(), SGDClassifier().fit(X, y))
    with pytest.raises(ValueError, match="'standardscaler' is not fitted"):
        model.partial_fit(X, y)


def test_methods_follow_the_final_step():
    model = make_stream_pipeline(StandardScaler(), LogisticRegression())
    for method in ["partial_fit", "fit_task", "fit_transform", "fit_predict"]:
        assert not hasattr(model, method)


def test_fit_task_ends_the_warm_up_so_that_its_predictions_stay():
    model = make_stream_pipeline(StandardScaler(), PCPClassifier((16,), max_iter=3))
    before = model.fit_task(X[40:80], y[40:80], task="a").predict_proba(X, task="a")
    model.fit_task(100 * X, y, task="b")
    assert_array_equal(model.predict_proba(X, task="a")[:, :2], before)


def test_the_warm_up_trains_on_what_fit_transform_gives():
    ids, labels = np.arange(60)[:, None] // 2, np.arange(60) // 2 % 2
    model = make_stream_pipeline(TargetEncoder(), Recorder(), warm_up_rows=60)
    leaked = fit_stream(model, ids, labels, size=1)[0].transform(ids)
    assert_array_equal(leaked[:, 0], labels)
    assert np.mean(model[-1].rows == leaked) < 1


def test_the_warm_up_keeps_several_targets_apart():
    targets = np.c_[y, 2 * y]
    step = SelectKBest(lambda X, y: np.abs(X.T @ y[:, 1]), k=1)
    model = fit_stream(
        make_stream_pipeline(step, Recorder(), warm_up_rows=80), X, targets
    )
    assert_allclose(step.scores_, X[:80].T @ targets[:80, 1])
    assert_array_equal(model[-1].calls_[7][1], targets[70:80])


def test_chunks_with_different_categories_stay_categorical():
    by_type = make_column_selector(dtype_include="category")
    step = make_column_transformer((OneHotEncoder(), by_type))
    model = make_stream_pipeline(step, Recorder())
    for town in "ab":
        model.partial_fit(pd.DataFrame({"town": [town]}, dtype="category"))
    assert_array_equal(model[-1].rows, np.eye(2))


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch])
def test_pyarrow_tables(convert):
    model = make_stream_pipeline(StandardScaler(), Recorder(), warm_up_rows=3)
    for row in X[:3]:
        model.partial_fit(convert({"a": row[:1], "b": row[1:2]}))
    assert_allclose(model[-1].rows, StandardScaler().fit_transform(X[:3, :2]))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_prefixed_weight_overrides_the_bare_one(method):
    model = make_stream_pipeline(StandardScaler(), Recorder())
    own = {"standardscaler__sample_weight": np.array([1.0, 0])}
    getattr(model, method)(X[:2], y[:2], sample_weight=[1, 2], **own)
    assert_allclose(model[0].mean_, X[0])
    assert_array_equal(model[-1].calls_[0][2]["sample_weight"], [1, 2])


def test_metadata_for_no_step_raises():
    with pytest.raises(ValueError, match="other__weight names no step"):
        make_stream_pipeline(Recorder()).partial_fit(X, y, other__weight=1)


@pytest.mark.parametrize("for_scaler", [True, False])
def test_routing_sends_metadata_only_where_it_is_requested(for_scaler):
    weights = 1.0 + np.arange(20)
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=None)
        final = Recorder().set_partial_fit_request(
            sample_weight="own" if for_scaler else True
        )
        model = make_stream_pipeline(scaler, final)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            model.partial_fit(X[:20], sample_weight=weights)
        scaler.set_fit_request(sample_weight=for_scaler)
        for rows in (slice(10), slice(10, 20)):
            own = {"own": 2 * weights[rows]} if for_scaler else {}
            model.partial_fit(X[rows], None, [0], sample_weight=weights[rows], **own)
    expected = np.average(X[:20], 0, weights if for_scaler else None)
    assert_allclose(scaler.mean_, expected)
    factor = 2 if for_scaler else 1
    assert_array_equal(final.calls_[1][2]["sample_weight"], factor * weights[10:])
    assert final.calls_[1][2]["classes"] == [0]


def test_a_nested_step_is_fitted_in_place_though_it_ends_in_a_stateless_one():
    scaler = StandardScaler()
    inner = make_pipeline(scaler, FunctionTransformer(np.tanh))
    model = fit_stream(make_stream_pipeline(inner, Recorder(), warm_up_rows=30), X)
    assert_allclose(scaler.mean_, X[:30].mean(axis=0))
    assert_allclose(model[-1].rows, np.tanh(scaler.transform(X)))


@pytest.mark.parametrize("nest", [make_union, make_pipeline])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_failed_call_does_not_change_nested_steps(nest, method):
    model = make_stream_pipeline(nest(StandardScaler()), OnlineDiscriminantAnalysis())
    before = joblib.hash(model.partial_fit(X[::2], y[::2]))
    with pytest.raises(ValueError, match="inconsistent"):
        getattr(model, method)(100 * X, y[:-1])
    assert joblib.hash(model) == before


@pytest.mark.parametrize(
    "step, name, value",
    [
        (MinMaxScaler(), "feature_range", (0, 2)),
        (FunctionTransformer(np.tanh), "func", np.sin),
        (FunctionTransformer(lambda x: x + 1), "func", lambda x: x + 2),
        (FunctionTransformer(np.round), "kw_args", {"decimals": 1}),
        (make_union(MinMaxScaler()), "minmaxscaler__clip", True),
        (make_union(MinMaxScaler()), "minmaxscaler", "drop"),
    ],
)
def test_any_changed_parameter_raises_with_its_name(step, name, value):
    model = StreamPipeline([("step", step), ("final", Recorder())]).partial_fit(X)
    model.set_params(**{f"step__{name}": value})
    with pytest.raises(ValueError, match=f"step__{name} was changed"):
        model.partial_fit(X)


def test_a_step_switched_off_in_mid_stream_raises_with_its_name():
    model = make_stream_pipeline(Normalizer(), Recorder()).partial_fit(X)
    with pytest.raises(ValueError, match="normalizer was changed"):
        model.set_params(normalizer="passthrough").partial_fit(X)


@pytest.mark.parametrize("step", [Normalizer(), FunctionTransformer(np.asarray)])
@pytest.mark.parametrize("names", [list("abc"), [7, 8, 9]])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_moved_columns_raise_behind_any_first_step(step, names, start):
    table = pd.DataFrame(X[:, :3], columns=names)
    model = make_stream_pipeline(clone(step), OnlineDiscriminantAnalysis())
    getattr(model, start)(table, y)
    for method in (model.partial_fit, model.score):
        with pytest.raises(ValueError, match="same order"):
            method(table[names[::-1]], y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("next_step", [None, StandardScaler()])
def test_a_stateless_step_learns_the_names_of_its_columns(next_step):
    table = pd.DataFrame(X[:, :3], columns=list("abc"))
    model = fit_stream(make_stream_pipeline(Normalizer(), next_step, Recorder()), table)
    assert list(model.feature_names_in_) == list("abc")


def test_a_step_that_picks_columns_by_name_takes_them_in_any_order():
    table = pd.DataFrame(X[:, :3], columns=list("abc"))
    step = make_column_transformer((StandardScaler(), ["a", "c"]))
    model = make_stream_pipeline(step, OnlineDiscriminantAnalysis()).fit(table, y)
    assert_array_equal(model.predict(table[["c", "b", "a"]]), model.predict(table))


def test_a_slice_keeps_the_length_of_the_warm_up():
    model = make_stream_pipeline(Normalizer(), Recorder(), warm_up_rows=7)
    assert model[1:].warm_up_rows == 7


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_class_for_an_instance_gets_the_error_of_a_plain_pipeline(method):
    steps = [("scale", StandardScaler), ("final", OnlineDiscriminantAnalysis())]
    with pytest.raises((TypeError, AttributeError)) as plain:
        Pipeline(steps).fit(X, y)
    with pytest.raises(plain.type) as ours:
        getattr(StreamPipeline(steps), method)(X, y)
    assert str(ours.value) == str(plain.value)


def make_late_column(constant):
    rows = X[:, :3].copy()
    rows[:50, 2] = constant
    return rows


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "step, constant",
    [
        (SimpleImputer(), np.nan),
        (SimpleImputer(add_indicator=True), np.nan),
        (StandardScaler(), np.nan),
        (make_pipeline(SimpleImputer(), StandardScaler()), np.nan),
        (make_column_transformer((SimpleImputer(), [0, 1, 2])), np.nan),
        (VarianceThreshold(), 7),
        (PCA(2), 7),
    ],
)
def test_a_column_that_a_fixed_step_would_lose_raises_with_its_name(step, constant):
    rows = make_late_column(constant)
    model = fit_stream(
        make_stream_pipeline(step, Recorder(), warm_up_rows=30), rows[:50]
    )
    with pytest.raises(ValueError, match=r"ignores column 2 .*throughout the warm-up"):
        fit_stream(model, rows[50:])
    fit_stream(model, rows[:50])


@pytest.mark.filterwarnings("ignore")
def test_a_lost_column_of_text_is_named():
    model = make_stream_pipeline(
        SimpleImputer(strategy="most_frequent"), Recorder(), warm_up_rows=1
    )
    model.partial_fit(pd.DataFrame({"town": ["Oslo"], "note": [np.nan]}))
    with pytest.raises(ValueError, match="ignores column 'note'"):
        model.partial_fit(pd.DataFrame({"town": ["Oslo"], "note": ["late"]}))


def test_a_null_in_a_dictionary_column_is_a_missing_value():
    def make_table(first, second):
        encoded = pa.DictionaryArray.from_arrays(pa.array(second, pa.int8()), [5.0])
        return pa.table({"first": first, "second": encoded})

    step = SimpleImputer().fit([[0.0, np.nan]])
    with_nulls = make_table([1.0, 2.0], [None, None])
    columns = ConstantColumns.from_rows(step, with_nulls)
    assert_array_equal(columns.columns, [1])
    assert_array_equal(columns.values, [np.nan])
    assert_array_equal(columns.check_batch("imputer", step, with_nulls).columns, [1])
    with pytest.raises(ValueError, match="ignores column 'second'"):
        columns.check_batch("imputer", step, make_table([1.0, 2.0], [None, 0]))


@pytest.mark.parametrize(
    "step, constant",
    [
        (SimpleImputer(keep_empty_features=True), np.nan),
        (SimpleImputer(), 7),
        (make_column_transformer((StandardScaler(), [0, 1])), np.nan),
    ],
)
def test_a_late_column_that_is_kept_or_left_out_on_purpose_passes(step, constant):
    rows = make_late_column(constant)
    model = fit_stream(make_stream_pipeline(step, Recorder(), warm_up_rows=30), rows)
    assert_allclose(model[-1].rows, step.transform(rows))


def test_a_step_that_needs_labels_is_not_fixed_on_one_class():
    step = SelectKBest(lambda X, y: X.T @ y, k=2)
    model = make_stream_pipeline(step, OnlineDiscriminantAnalysis(), warm_up_rows=20)
    with pytest.raises(ValueError, match=r"'selectkbest'.*all of one class"):
        fit_stream(model, X)
    fit_stream(model.set_params(warm_up_rows=100), X[10:], y[10:])
    assert model[-1].class_count_.sum() == len(X)


@pytest.mark.parametrize("method, ends", [("fit_task", True), ("partial_fit", False)])
def test_a_format_1_warm_up_that_holds_a_whole_task_is_ended(method, ends):
    saved = {
        "_settings": {},
        "_dormant": {},
        "_warm_up": {"calls": [{"method": method}]},
    }
    assert (from_format_1(saved)["_progress"]["warm_up"] is None) == ends


@pytest.mark.parametrize("key", ["X_val", "recorder__X_val"])
@pytest.mark.parametrize("is_tuple", [False, True])
def test_partial_fit_transforms_the_validation_set(key, is_tuple):
    model = make_stream_pipeline(StandardScaler(), Recorder(), warm_up_rows=25)
    for n_rows in (10, 5, 20, 10):
        model.partial_fit(X[:n_rows], **{key: (X[-10:],) if is_tuple else X[-10:]})
    for _, _, params in model[-1].calls_:
        assert_allclose(np.squeeze(params["X_val"]), model[0].transform(X[-10:]))
