import numpy as np
import pytest

from skshrink.evaluation import (
    average_accuracy,
    backward_transfer,
    forgetting,
    forward_transfer,
)

TWO = [[0.9, 0.2], [0.6, 0.8]]
# The first task peaks after the second, so forgetting is not minus backward transfer.
THREE = [[0.8, 0.3, 0.1], [0.9, 0.7, 0.4], [0.5, 0.6, 1.0]]


@pytest.mark.parametrize(
    "metric, two, three",
    [
        (average_accuracy, 0.7, 0.7),
        (backward_transfer, -0.3, (-0.3 - 0.1) / 2),
        (forgetting, 0.3, (0.4 + 0.1) / 2),
    ],
)
def test_matrices_worked_by_hand(metric, two, three):
    assert metric(TWO) == pytest.approx(two)
    assert metric(THREE) == pytest.approx(three)


def test_forward_transfer_worked_by_hand():
    assert forward_transfer(TWO, 0.5) == pytest.approx(-0.3)
    assert forward_transfer(THREE, [0.9, 0.1, 0.3]) == pytest.approx((0.2 + 0.1) / 2)


def test_accuracy_before_a_task_is_learned_is_not_forgotten():
    matrix = [[1.0, 0.9, 0.0], [1.0, 0.6, 0.0], [1.0, 0.6, 1.0]]
    assert forgetting(matrix) == 0


def test_unscored_future_tasks_affect_only_forward_transfer():
    matrix = [[0.9, np.nan], [0.6, 0.8]]
    assert forgetting(matrix) == pytest.approx(0.3)
    assert np.isnan(forward_transfer(matrix, 0.5))


@pytest.mark.filterwarnings("error")
def test_one_task_has_no_transfer():
    assert average_accuracy([[0.9]]) == 0.9
    assert np.isnan([forgetting([[0.9]]), backward_transfer([[0.9]])]).all()
    assert np.isnan(forward_transfer([[0.9]], 0.5))


@pytest.mark.parametrize("matrix", [[0.1, 0.2], [[0.1, 0.2]], np.empty((0, 0))])
def test_matrix_must_be_square(matrix):
    with pytest.raises(ValueError, match="n_tasks, n_tasks"):
        forgetting(matrix)


def test_baseline_must_match_the_tasks():
    with pytest.raises(ValueError, match="each of 2 tasks"):
        forward_transfer(TWO, [0.1, 0.2, 0.3])
