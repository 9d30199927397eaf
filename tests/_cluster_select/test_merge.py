"""Merging the models of shards."""

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from skshrink import ClusterSelectClassifier
from tests._cluster_select.streams import (
    X,
    Y,
    learn_stream,
    make_split,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    "n_rows, n_features, params, by_class",
    [
        (3000, 12, {}, True),
        (600, 150, {}, True),
        (3000, 150, {}, False),
        (5000, 12, {"max_clusters": 16}, False),
        (3000, 12, {"gate": "hard"}, False),
        (3000, 12, {"gate": "hard"}, True),
    ],
)
def test_shards_merge_to_about_one_stream(n_rows, n_features, params, by_class):
    rows, labels, test, test_labels = make_split(n_rows, n_features)
    order = np.argsort(-labels, kind="stable") if by_class else np.arange(n_rows)
    merged = ClusterSelectClassifier(random_state=0, **params)
    for index, part in enumerate(np.array_split(order, 4)):
        shard = clone(merged)
        (shard.fit if index % 2 else shard.partial_fit)(rows[part], labels[part])
        before = joblib.hash(shard)
        merged.merge(shard)
        assert joblib.hash(shard) == before
    assert len(merged.cluster_labels_) <= merged.max_clusters
    assert sum(
        cluster.n_samples_seen_ for cluster in merged.clusters_
    ) == pytest.approx(n_rows, abs=5)
    tolerance = 0.25 if "gate" in params else 0.06 if params else 0.035
    assert (
        merged.score(test, test_labels)
        > learn_stream(rows, labels, 200, **params).score(test, test_labels) - tolerance
    )


@pytest.mark.parametrize(
    "params, other_params, cause",
    [
        ({}, {"metric": "euclidean"}, "metric"),
        ({}, {"halflife": 9}, "halflife"),
        ({"halflife": 9}, {"halflife": 9}, "halflife"),
    ],
)
def test_an_incompatible_merge_raises(params, other_params, cause):
    model = learn_stream(X[:99], Y[:99], **params)
    before = joblib.hash(model)
    with pytest.raises(ValueError, match=cause):
        model.merge(learn_stream(X[:99], Y[:99], **other_params))
    assert joblib.hash(model) == before


def test_fit_dask_merges_chunks():
    import dask.array as da

    from skshrink.distributed import fit_dask

    rows, labels, test, test_labels = make_split(6000, 12)
    order = np.argsort(labels, kind="stable")
    model = fit_dask(
        ClusterSelectClassifier(random_state=0),
        da.from_array(rows[order], (500, -1)),
        labels[order],
    )
    assert (
        model.score(test, test_labels)
        > learn_stream(rows, labels).score(test, test_labels) - 0.02
    )
