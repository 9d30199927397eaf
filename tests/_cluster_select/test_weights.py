"""`class_weight` and `sample_weight`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import (
    make_blobs,
)

from skshrink import ClusterSelectClassifier
from tests._cluster_select.streams import (
    X,
    Y,
    learn_stream,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_weights_act_as_priors():
    rng = np.random.default_rng(0)
    X_, y = rng.normal(size=(3000, 2)), rng.integers(2, size=3000)
    model = ClusterSelectClassifier(random_state=0)
    model.fit(X_, y, sample_weight=np.where(y, 4, 1))
    assert model.predict_proba(X_)[:, 1].mean() == pytest.approx(0.8, abs=0.06)


def test_class_weight_multiplies_the_odds_without_relearning():
    rows, labels = make_blobs([1800, 200], 3, cluster_std=9, random_state=0)
    model = learn_stream(rows, labels, 200)
    odds = np.diff(model.predict_log_proba(rows))
    for class_weight, factor in ({1: 4, 7: 2}, 4), ("balanced", 9):
        weighted = model.set_params(class_weight=class_weight).predict_log_proba(rows)
        assert_allclose(np.diff(weighted) - odds, np.log(factor))


@pytest.mark.parametrize("class_weight", ["even", {0: -1}, {0: np.nan}, [1, 2]])
def test_a_bad_class_weight_is_named(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        learn_stream(X[:99], Y[:99]).set_params(class_weight=class_weight).predict(X)
