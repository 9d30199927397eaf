from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from skshrink._nn import Schedule, softmax_cross_entropy, split_validation, train

POINTS = np.random.default_rng(0).normal(3, 1, (100, 2))
ROWS = np.arange(100)


def distance_to_points(parameters, rows):
    error = parameters[0] - POINTS[rows]
    return (error**2).sum(axis=1).mean() / 2, [error.mean(axis=0)]


def run(schedule, start=(0.0, 0.0), **options):
    rng = np.random.default_rng(0)
    return train([np.array(start)], distance_to_points, ROWS, schedule, rng, **options)


def test_loss_and_gradient_match_the_definition():
    rng = np.random.default_rng(0)
    logits, targets, weights = rng.normal(size=(4, 3)), [0, 2, 1, 2], rng.random(4)

    def plain(flat):
        log_proba = log_softmax(flat.reshape(4, 3), axis=1)
        return -(weights * log_proba[range(4), targets]).mean()

    loss, gradient = softmax_cross_entropy(logits, targets, weights)
    assert loss == pytest.approx(plain(logits))
    assert_allclose(gradient.ravel(), approx_fprime(logits.ravel(), plain), atol=1e-6)


def test_loss_survives_huge_and_masked_logits():
    logits = np.array([[1e4, -1e4, -np.inf]], dtype=np.float32)
    loss, gradient = softmax_cross_entropy(logits, [1], np.ones(1))
    assert loss == 2e4
    assert_array_equal(gradient, np.float32([[1, -1, 0]]), strict=True)


def test_adam_follows_the_published_recursion():
    x, m, v = np.zeros((3, 2))
    for t in range(1, 6):
        g = x - POINTS.mean(axis=0)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        x = x - 0.1 * m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.999**t))
    assert_allclose(run(Schedule("adam", 0.1, max_iter=5)).parameters[0], x)


def test_sgd_takes_two_hand_worked_steps():
    mean = POINTS.mean(axis=0)
    trained = run(Schedule("sgd", 0.1, max_iter=2))
    assert_allclose(trained.parameters[0], 0.1 * mean + 0.1 * (0.9 + 0.9) * mean)


@pytest.mark.parametrize("average_steps", [0, 20])
def test_going_on_from_a_state_equals_one_run_and_writes_to_nothing(average_steps):
    schedule = Schedule(learning_rate=0.1, max_iter=3, average_steps=average_steps)
    first = run(schedule)
    for array in first.state.iterate + first.state.velocity + first.state.square:
        array.flags.writeable = False
    second = run(schedule, first.parameters[0], state=first.state)
    whole = run(replace(schedule, max_iter=6))
    assert_array_equal(second.parameters[0], whole.parameters[0])


def test_state_grows_with_the_parameters():
    state = run(Schedule(average_steps=5)).state
    grown = state.copy_for([np.full(3, 7.0), np.ones(1)])
    assert_array_equal(grown.iterate[0], [*state.iterate[0], 7])
    assert_array_equal(grown.velocity[0], [*state.velocity[0], 0])
    assert_array_equal(grown.iterate[1], [1])


def test_averaging_removes_minibatch_noise():
    noisy = Schedule("sgd", 0.05, batch_size=1, max_iter=10)
    errors = [
        np.abs(run(schedule).parameters[0] - POINTS.mean(axis=0)).sum()
        for schedule in (noisy, replace(noisy, average_steps=200))
    ]
    assert errors[1] < errors[0] / 3


def test_early_stopping_returns_the_best_epoch():
    schedule = Schedule(learning_rate=0.01, max_iter=1000, n_iter_no_change=3)
    trained = run(schedule, validation_loss=lambda p: np.abs(p[0] - 1).sum())
    assert len(trained.losses) < 500
    assert_allclose(trained.parameters[0], 1, atol=0.02)


@pytest.mark.parametrize("rate", [1e3, 1e200])
def test_divergence_raises(rate):
    with pytest.raises(ValueError, match="diverged"):
        run(Schedule("sgd", rate, batch_size=10))


def test_hold_out_is_stratified_and_keeps_rare_classes_in_training():
    targets = np.repeat([0, 1, 3], [100, 50, 1])
    training, validation = split_validation(targets, 0.2, np.random.default_rng(0))
    assert_array_equal(np.bincount(targets[validation]), [20, 10])
    assert sorted([*training, *validation]) == list(range(151))
