import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skshrink._discriminant.shortcut import Shortcut
from tests._discriminant.streams import LDA, insert_missing, make_blobs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, y = make_blobs(400)
X = np.c_[X * [1e-6, 1, 1, 1, 1e6] + [0, 1e6, 0, 0, 0], np.full(400, 0.1)]


def assert_few_rows_score_as_many_do(model, rows):
    few, many = (model.decision_function(np.tile(rows, (n, 1))) for n in (1, 300))
    assert_allclose(few, many[: len(rows)], atol=1e-7)


@pytest.mark.parametrize("halflife", [None, 20])
@pytest.mark.parametrize("scale", [1e-5, 1, 30])
def test_it_gives_the_scores_of_the_general_model(halflife, scale):
    weights = scale * (np.arange(400) % 3)
    model = (
        clone(LDA).set_params(halflife=halflife).fit(X[:300], y[:300], weights[:300])
    )
    for row in np.arange(300, 400).reshape(-1, 5):
        model.partial_fit(X[row], y[row], sample_weight=weights[row])
        assert Shortcut.from_stream(model._state, "oas") is not None
        assert_few_rows_score_as_many_do(model, X[:3])


@pytest.mark.parametrize("halflife", [None, 50])
@pytest.mark.parametrize("value", [np.nan, 1e9])
def test_it_serves_missing_and_extreme_values(halflife, value):
    rows = insert_missing(X, 0.1)
    rows[::40, 2] = value
    model = clone(LDA).set_params(halflife=halflife).fit(rows[:300], y[:300])
    for index in range(300, 330):
        model.partial_fit(rows[[index]], y[[index]])
        assert Shortcut.from_stream(model._state, "oas") is not None
        assert_few_rows_score_as_many_do(model, rows[[index]])


def test_it_leaves_a_new_class_to_the_general_model():
    model = clone(LDA).fit(X, y).partial_fit(X[:1], [9])
    assert Shortcut.from_stream(model._state, "oas") is None


@pytest.mark.parametrize("n_rows", [1, 100, 300])
def test_infinity_raises_in_any_number_of_rows(n_rows):
    rows = X[:n_rows].copy()
    rows[-1, 2] = np.inf
    model = clone(LDA).fit(X, y).partial_fit(X[:1], y[:1])
    for read in (model.predict, model.transform, model.score_samples):
        with pytest.raises(ValueError, match="infinity"):
            read(rows)
