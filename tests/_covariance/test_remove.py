import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    RULES,
    assert_close,
    compute_covariance,
    make_skewed_rows,
)

X = make_skewed_rows(100, 4)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "extra_params", [{}, {"target": "diagonal"}, {"assume_centered": True}], ids=str
)
@pytest.mark.parametrize("total", [1, 300])
def test_equals_never_having_learned_the_rows(rule, extra_params, total):
    weights = np.random.default_rng(0).dirichlet(np.full(100, 5)) * total
    model = OnlineShrinkageCovariance(shrinkage=rule, **extra_params).fit(
        X, None, weights
    )
    model.remove(X[:70], weights[:70]).remove(X[[70]], weights[[70]])
    expected = compute_covariance(X[71:], weights[71:], shrinkage=rule, **extra_params)
    assert_close(model.covariance_, expected)
    assert model.n_samples_seen_ == 29


@pytest.mark.parametrize("n_left", [0, 1, 2])
def test_learning_continues_after_nearly_all_rows_are_removed(n_left):
    model = OnlineShrinkageCovariance().fit(X[:10])
    for row in X[: 10 - n_left, None]:
        model.remove(row)
    assert model.covariance_.any() == (n_left == 2)
    assert_close(
        model.partial_fit(X[10:]).covariance_, compute_covariance(X[10 - n_left :])
    )


def test_part_of_a_count_can_be_removed():
    model = OnlineShrinkageCovariance().fit(X[:3], sample_weight=[50, 2, 2])
    for _ in range(48):
        model.remove(X[:1])
    assert_close(model.covariance_, compute_covariance(X[:3], [2, 2, 2]))


def test_zero_weight_rows_change_only_the_count():
    model = OnlineShrinkageCovariance().fit(X).partial_fit(X[:2], None, [0, 0])
    assert model.remove(X[:2], [0, 0]).n_samples_seen_ == 100
    assert_close(model.covariance_, compute_covariance(X))


@pytest.mark.parametrize(
    "target, row, weight",
    [
        ("identity", [1e12, 0, 0, 0], 1),
        ("identity", [1e5, 0, 0, 0], 1),  # only the fourth moment is lost
        ("identity", [1, 1, 1, 1], 1e17),
        ("diagonal", [0, 0, 0, 1], 1),
    ],
)
def test_cancellation_raises_and_keeps_the_state(target, row, weight):
    model = OnlineShrinkageCovariance(target=target).fit(X * [1, 1, 1, 1e-12])
    before = model.partial_fit([row], None, [weight]).covariance_.copy()
    with pytest.raises(ValueError, match="lost to cancellation"):
        model.remove([row], [weight])
    assert_array_equal(model.covariance_, before)


def test_cancellation_is_detected_across_calls():
    spikes = np.outer(10.0 ** np.arange(8, 1, -1), np.ones(4))
    model = OnlineShrinkageCovariance().fit(X).partial_fit(spikes)
    model.remove(spikes[[0]]).remove(spikes[[1]])
    merged = OnlineShrinkageCovariance().fit(X).merge(model)
    with pytest.raises(ValueError, match="lost to cancellation"):
        merged.remove(spikes[[2]])


@pytest.mark.parametrize("rows", [np.tile(X, (2, 1)), X[:1] + 30])
def test_rows_that_cannot_have_been_learned_raise(rows):
    with pytest.raises(ValueError, match="cannot all have been learned"):
        OnlineShrinkageCovariance().fit(X).remove(rows)


@pytest.mark.parametrize("name", ["halflife", "window", "max_rank"])
def test_remove_raises_with_lossy_parameters(name):
    with pytest.raises(ValueError, match=f"remove cannot be combined with {name}"):
        OnlineShrinkageCovariance(**{name: 3}).fit(X).remove(X[:1])
