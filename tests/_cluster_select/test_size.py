"""What the model stores."""

import pickle

import pytest
from sklearn.datasets import (
    make_blobs,
)

from skshrink import (
    ClusterSelectClassifier,
)
from skshrink._mixture.stream import MAX_BUFFERED_ROWS
from tests._cluster_select.streams import (
    count_saved_rows,
    learn_stream,
    make_eight_classes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_the_model_stops_growing_and_few_rows_are_buffered():
    X_, y = make_blobs(30_000, 6, centers=5, cluster_std=3, random_state=0)
    model = learn_stream(X_[:15_000], y[:15_000], 1500, max_clusters=40)
    size = len(pickle.dumps(model))
    learn_stream(X_[15_000:], y[15_000:], 500, model=model)
    assert len(model.clusters_) == 40
    assert len(pickle.dumps(model)) < size + MAX_BUFFERED_ROWS * 8 * 8


@pytest.mark.parametrize("limit", [0, 100])
def test_no_more_rows_are_kept_than_max_held_out(limit):
    rows, labels = make_eight_classes(3000)
    model = ClusterSelectClassifier(max_held_out=limit, max_iter=3, random_state=0).fit(
        rows, labels
    )
    assert count_saved_rows(model, rows) == limit
    assert model.score(rows, labels) > 0.9


def test_lowering_max_held_out_releases_rows_at_the_next_flush():
    rows, labels = make_eight_classes(4200)
    model = ClusterSelectClassifier(max_iter=1, random_state=0).fit(
        rows[:2000], labels[:2000]
    )
    model.set_params(max_held_out=0).partial_fit(rows[2000:], labels[2000:])
    assert count_saved_rows(model, rows[:2000]) == 0
