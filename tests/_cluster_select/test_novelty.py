"""`score_samples` and `typicality`."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests._cluster_select.streams import (
    X_TEST,
    Y_TEST,
    X,
    Y,
    learn_stream,
    make_eight_classes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_unknown_classes_score_lower_than_known_ones():
    model = learn_stream(X[Y < 7], Y[Y < 7])
    assert roc_auc_score(Y_TEST < 7, model.score_samples(X_TEST)) > 0.93


def test_a_score_sees_the_row_unclipped():
    model, far = learn_stream(X, Y), np.tile(X[:1], (4, 1))
    far[:, 0] = [0, 50, 1e4, 1e200]  # a column that has always been zero
    assert (np.diff(model.score_samples(far)) < 0).all()


@pytest.mark.parametrize("n_features", [12, 150])
def test_typicality_is_the_fraction_of_known_rows_below(n_features):
    rows, labels = make_eight_classes(12_000, n_features)
    rows, test, labels = rows[:8000], rows[8000:], labels[:8000]
    order = np.argsort(labels, kind="stable")
    typicality = learn_stream(rows[order], labels[order], 200).typicality(test)
    assert 0.03 < np.mean(typicality < 0.05) < 0.08
    assert np.mean(typicality) == pytest.approx(0.5, abs=0.06)


def test_typicality_needs_validation_rows():
    with pytest.raises(ValueError, match="max_held_out"):
        learn_stream(X, Y, max_held_out=0).typicality(X)
