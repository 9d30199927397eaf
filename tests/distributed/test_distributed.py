import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    make_stream_pipeline,
)
from skshrink._base.record import Deferred
from skshrink.distributed import fit_dask
from tests._covariance.oracles import assert_close, make_skewed_rows

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

y = np.arange(300) // 100
X = make_skewed_rows(300, 4) + y[:, None]
WEIGHTS = np.where(np.arange(300) // 50 == 4, 0, 1 + np.arange(300) % 3)
CHUNKS = ((0, 1, 120, 0, 79, 50, 50), (3, 1))


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "estimator",
    [
        OnlineShrinkageCovariance(),
        OnlineShrinkageCovariance(target="diagonal", halflife=50),
        OnlineDiscriminantAnalysis(),
        OnlineDiscriminantAnalysis(pooling=0.5),
        OnlineDiscriminantAnalysis(halflife=50),
    ],
)
def test_uneven_and_empty_chunks_equal_in_memory_fit(client, estimator):
    fitted = fit_dask(
        estimator,
        da.from_array(X, chunks=CHUNKS),
        da.from_array(y, chunks=70),
        sample_weight=WEIGHTS,
    )
    assert_close(fitted.covariance_, clone(estimator).fit(X, y, WEIGHTS).covariance_)
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.parametrize("labels", ["series", "repartitioned", "list"])
def test_a_filtered_dataframe_keeps_its_names_and_labels(client, labels):
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=np.array(list("pqr"))[y])
    frame = dd.from_pandas(table, npartitions=6).loc[lambda f: f.index >= 60]
    table, columns = table[60:], list("abcd")
    target = {
        "series": frame["y"],
        "repartitioned": frame["y"].repartition(npartitions=2),
        "list": list(table["y"]),
    }[labels]
    fitted = fit_dask(OnlineDiscriminantAnalysis(), frame[columns], target)
    expected = OnlineDiscriminantAnalysis().fit(table[columns], table["y"])
    assert list(fitted.feature_names_in_) == columns
    assert list(fitted.classes_) == list("pqr")
    assert_close(fitted.coef_, expected.coef_)


def test_zero_weight_chunks_still_count_without_a_cluster():
    rows, estimator = da.from_array(X, chunks=CHUNKS), OnlineShrinkageCovariance()
    with dask.config.set(scheduler="synchronous"):
        assert fit_dask(estimator, rows, sample_weight=WEIGHTS).n_samples_seen_ == len(
            X
        )


def test_arrays_of_unknown_length(client):
    rows, labels = da.from_array(X, chunks=(64, 4)), da.from_array(y, chunks=64)
    kept, mask = rows[:, 0] > 3, X[:, 0] > 3
    fitted = fit_dask(OnlineDiscriminantAnalysis(), rows[kept], labels[kept])
    assert_close(fitted.coef_, OnlineDiscriminantAnalysis().fit(X[mask], y[mask]).coef_)


def test_a_worker_lost_midway_changes_nothing(client, tmp_path):
    marker = tmp_path / "lost"

    def read(block, block_id=None):
        if block_id[0] == 7 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    rows = da.from_array(X, chunks=(20, 4)).map_blocks(read, meta=X[:0])
    fitted = fit_dask(OnlineShrinkageCovariance(), rows)
    assert marker.exists()
    assert fitted.n_samples_seen_ == len(X)
    assert_close(fitted.covariance_, OnlineShrinkageCovariance().fit(X).covariance_)


def make_joined_frame():
    table = pd.DataFrame({"a": X[:, 0], "y": y})
    table["key"] = np.random.default_rng(0).permutation(len(y))
    return dd.merge(*(dd.from_pandas(table[["key", c]], 8) for c in "ay"), on="key")


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
@pytest.mark.parametrize("arrays", ["", "X", "y", "Xy"])
def test_rows_and_labels_from_one_shuffled_frame_stay_together(client, method, arrays):
    scheduler = "threads" if method == "disk" else client
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": scheduler}):
        frame = make_joined_frame()
        rows = frame[["a"]].to_dask_array() if "X" in arrays else frame[["a"]]
        labels = frame["y"].to_dask_array() if "y" in arrays else frame["y"]
        fitted = fit_dask(OnlineDiscriminantAnalysis(), rows, labels)
    assert_close(fitted.means_, OnlineDiscriminantAnalysis().fit(X[:, :1], y).means_)


def test_labels_in_an_undetermined_order_raise():
    with dask.config.set({"dataframe.shuffle.method": "disk", "scheduler": "threads"}):
        frame = make_joined_frame()
        for labels in (y, frame.shuffle("a")["y"]):
            with pytest.raises(ValueError, match="cannot be matched to y"):
                fit_dask(OnlineDiscriminantAnalysis(), frame[["a"]], labels)


def test_parquet_with_labels_in_memory(client, tmp_path):
    table = pd.DataFrame(X, columns=list("abcd"))
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path)
    rows = dd.read_parquet(tmp_path)[["a"]]
    fitted = fit_dask(OnlineDiscriminantAnalysis(), rows, y)
    assert_close(fitted.means_, OnlineDiscriminantAnalysis().fit(X[:, :1], y).means_)


def test_series_with_other_partitions_is_aligned_by_position(client):
    rows = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    labels = dd.from_pandas(pd.Series(y), 1).repartition(divisions=[0, 7, 250, 299])
    fitted = fit_dask(OnlineDiscriminantAnalysis(), rows, labels)
    assert_close(fitted.means_, OnlineDiscriminantAnalysis().fit(X, y).means_)


@pytest.mark.parametrize("weights", [2.5, 1.0 * (y != 0), 1.0 * (y != 1)])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_scalar_weight_and_zero_weight_classes(client, weights, in_pipeline):
    estimator = OnlineDiscriminantAnalysis()
    if in_pipeline:
        scaler = FrozenEstimator(StandardScaler().fit(X))
        estimator = make_stream_pipeline(scaler, estimator)
    fitted = fit_dask(estimator, da.from_array(X, chunks=50), y, sample_weight=weights)
    expected = clone(estimator).fit(X, y, sample_weight=weights)
    assert list(fitted.classes_) == [0, 1, 2]
    assert_close(fitted.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "estimator, arguments, message",
    [
        (OAS(), {}, "fit_dask takes"),
        (OnlineShrinkageCovariance(window=5), {}, "window"),
        (OnlineShrinkageCovariance(), {"X": X}, "call fit"),
        (OnlineShrinkageCovariance(), {"sample_weight": 0 * y}, "is zero"),
        (OnlineShrinkageCovariance(), {"X": da.full((9, 2), np.inf)}, "infinity"),
        (OnlineShrinkageCovariance(shrinkage=7), {}, "shrinkage"),
        (OnlineDiscriminantAnalysis(priors=[0.5, 0.5]), {"y": y}, "priors has 2"),
        (
            make_stream_pipeline(StandardScaler(), OnlineShrinkageCovariance()),
            {},
            "Frozen",
        ),
        (OnlineDiscriminantAnalysis(), {}, "requires y"),
        (OnlineDiscriminantAnalysis(), {"y": y[:9]}, "300 rows, but y has 9"),
    ],
)
def test_errors_name_the_cause(client, estimator, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_dask(estimator, **{"X": da.from_array(X, chunks=100), **arguments})


def test_missing_dictionary_label_raises():
    labels = pa.chunked_array([pa.array(["a", "b", None] * 4).dictionary_encode()])
    with pytest.raises(ValueError, match="missing label"):
        fit_dask(OnlineDiscriminantAnalysis(), da.ones((12, 2), chunks=(6, 2)), labels)


@pytest.mark.parametrize("chunks", [None, 100, 70])
@pytest.mark.parametrize("labels", [y, np.array(list("pqr"))[y]])
def test_masked_labels_raise_as_in_fit(labels, chunks):
    labels = np.ma.masked_where(np.arange(300) == 150, labels)
    labels = da.from_array(labels, chunks, asarray=False) if chunks else labels
    with (
        dask.config.set(scheduler="threads"),
        pytest.raises(ValueError, match="masked"),
    ):
        fit_dask(OnlineDiscriminantAnalysis(), da.from_array(X, chunks=100), labels)


def test_tasks_run_with_the_callers_configuration(client):
    step = FrozenEstimator(StandardScaler().fit(X))
    model = make_stream_pipeline(step, OnlineDiscriminantAnalysis())
    with config_context(transform_output="pandas"):
        fitted = fit_dask(model, da.from_array(X, chunks=100), y)
    assert list(fitted[-1].feature_names_in_) == ["x0", "x1", "x2", "x3"]


def test_predict_on_a_frame_raises_with_a_call_that_works():
    table = pd.DataFrame(X, columns=list("abcd"))
    model = OnlineDiscriminantAnalysis().fit(table, y)
    frame = dd.from_pandas(table, 3)
    with pytest.raises(TypeError, match=r"map_partitions\(model.predict, meta=model"):
        model.predict(frame)
    predicted = frame.map_partitions(model.predict, meta=model.classes_[:0])
    assert list(predicted.compute(scheduler="sync")) == list(model.predict(table))


@pytest.mark.parametrize("chunk_rows", [300, 50])
def test_cluster_select_refits_once_though_its_parts_are_pickled(
    monkeypatch, chunk_rows
):
    refits, get_result = set(), Deferred.get_result
    monkeypatch.setattr(
        Deferred, "get_result", lambda d: refits.add(d) or get_result(d)
    )

    def pickle_result(key, result, graph, state, worker):
        if isinstance(result, tuple):
            state["cache"][key] = pickle.loads(pickle.dumps(result))

    rows, model = (
        da.from_array(X, (chunk_rows, 4)),
        ClusterSelectClassifier(random_state=0),
    )
    with (
        dask.config.set(scheduler="sync"),
        dask.callbacks.Callback(posttask=pickle_result),
    ):
        fitted = fit_dask(model, rows, y)
    assert not refits
    accuracy = fitted.score(X, y)
    assert len(refits) == 1
    assert accuracy > clone(model).partial_fit(X, y).score(X, y) - 0.05
