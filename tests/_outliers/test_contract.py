"""The guarantees that the guide states, as properties of simulated streams."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from skshrink import OnlineOutlierDetector
from tests._outliers.streams import (
    FAULT,
    compute_alarm_rate,
    draw_sensors,
    remove_values,
    stream_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
few_examples = settings(max_examples=8, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def draw_categories(rng, n, n_categories, exponent):
    weights = np.arange(1.0, n_categories + 1) ** -exponent
    indices = rng.choice(n_categories, n, p=weights / weights.sum())
    return np.eye(n_categories)[indices]


def draw_daily_cycle(rng, n):
    is_day = np.arange(n)[:, np.newaxis] % 288 < 100
    return 60 * is_day + 0.5 * rng.normal(size=(n, 1))


CONTINUOUS = {
    "normal": draw_sensors,
    "one column": lambda rng, n: rng.normal(size=(n, 1)),
    "80 columns": lambda rng, n: rng.normal(size=(n, 80)),
    "heavy tails": lambda rng, n: (
        draw_sensors(rng, n) / rng.chisquare(3, (n, 1)) ** 0.5
    ),
    "skewed": lambda rng, n: rng.lognormal(size=(n, 4)),
    "autocorrelated": lambda rng, n: lfilter([1], [1, -0.8], draw_sensors(rng, n), 0),
    "missing values": lambda rng, n: remove_values(rng, draw_sensors(rng, n), 0.2),
}
DEGENERATE = {
    "rare counts": lambda rng, n: rng.poisson(0.02, (n, 1)),
    "low counts": lambda rng, n: rng.poisson(0.3, (n, 1)),
    "indicator": lambda rng, n: rng.random((n, 1)) < 0.3,
    "mostly zeros": lambda rng, n: (
        rng.lognormal(size=(n, 1)) * (rng.random((n, 1)) < 0.1)
    ),
    "mostly idle": lambda rng, n: (
        rng.normal(50, 5, (n, 8)) * (rng.random((n, 1)) < 0.1)
    ),
    "quantized": lambda rng, n: np.round(rng.normal(60, 0.22, (n, 1))),
    "quantized copies": lambda rng, n: np.round(
        rng.normal(0, 3, (n, 1)) + rng.normal(0, 0.02, (n, 2))
    ),
    "one-hot": lambda rng, n: draw_categories(rng, n, 3, 0),
    "rare categories": lambda rng, n: draw_categories(rng, n, 40, 1.5),
    "proportions": lambda rng, n: rng.dirichlet([2, 1, 1, 3], n),
    "daily cycle": draw_daily_cycle,
}
parametrize_starts = pytest.mark.parametrize(
    "n_first, halflife", [(1, None), (600, None), (600, 400)]
)


@pytest.mark.parametrize("kind", CONTINUOUS)
@parametrize_starts
def test_continuous_streams_have_the_false_alarm_rate(rng, kind, n_first, halflife):
    X = CONTINUOUS[kind](rng, 10_000)
    detector = OnlineOutlierDetector(halflife=halflife).fit(X[:n_first])
    early, late = np.array_split(stream_rows(detector, X[n_first:]), 2)
    assert early.mean() < 0.03
    assert 0.005 < late.mean() < 0.017


@pytest.mark.parametrize("kind", DEGENERATE)
@parametrize_starts
def test_degenerate_columns_cause_few_false_alarms(rng, kind, n_first, halflife):
    X = DEGENERATE[kind](rng, 5000)
    detector = OnlineOutlierDetector(halflife=halflife).fit(X[:n_first])
    assert stream_rows(detector, X[n_first:])[-3500:].mean() < 0.03


@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_columns_hide_no_fault_in_the_others(rng, kind):
    X = np.c_[DEGENERATE[kind](rng, 4500), rng.normal(size=(4500, 2))]
    detector = OnlineOutlierDetector().fit(X[:1000]).partial_fit(X[1000:4000])
    X[:, -1] += 6
    assert compute_alarm_rate(detector, X[4000:]) > 0.9


@few_examples
@given(seeds, st.sampled_from([0.9, 1.5, 1e6]), st.sampled_from([150, 600, 3000]))
def test_a_lasting_shift_keeps_alarming(seed, size, n_first):
    rng = np.random.default_rng(seed)
    detector = OnlineOutlierDetector().fit(draw_sensors(rng, n_first))
    fault = draw_sensors(rng, 5000) + size * FAULT
    initial_rate = compute_alarm_rate(detector, fault)
    assert stream_rows(detector, fault)[-1000:].mean() > max(initial_rate - 0.1, 0.3)
    assert stream_rows(detector, draw_sensors(rng, 2000)).mean() < 0.04


@pytest.mark.parametrize("shift", [2 * FAULT, 15])
def test_a_lasting_shift_of_autocorrelated_sensors_keeps_alarming(rng, shift):
    X = lfilter([0.19**0.5], [1, -0.9], draw_sensors(rng, 8000), axis=0)
    X[2000:] += shift
    detector = OnlineOutlierDetector().fit(X[:1000])
    assert stream_rows(detector, X[1000:])[1000:].mean() > 0.95


@few_examples
@given(seeds, st.integers(3, 12), st.integers(1000, 4000))
def test_a_stuck_sensor_keeps_alarming(seed, n_features, start):
    X = draw_sensors(np.random.default_rng(seed), 20_000, n_features)
    X[start:, 2] = 0
    detector = OnlineOutlierDetector().fit(X[:500]).partial_fit(X[500:])
    assert compute_alarm_rate(detector, X[start:]) > 0.3


@few_examples
@given(seeds, st.integers(2, 20), st.floats(0.03, 0.3))
def test_frequent_faults_do_not_raise_the_threshold(seed, n_features, fraction):
    rng = np.random.default_rng(seed)
    detector = OnlineOutlierDetector().fit(draw_sensors(rng, 2000, n_features))
    initial_offset, X = detector.offset_, draw_sensors(rng, 15_000, n_features)
    X[:, 0] += 100 ** rng.random(len(X)) * (rng.random(len(X)) < fraction)
    assert detector.partial_fit(X).offset_ / initial_offset < 1.2


DRIFTS = {
    "ramp": lambda rng, t: np.outer(t / 500, [1, 0, 0]),
    "late ramp": lambda rng, t: np.outer(np.maximum(t - 1000, 0) / 300, [1, -1, 0]),
    "saturation": lambda rng, t: np.outer(1 - np.exp(-t / 2000), [20, -5, 0]),
    "random walk": lambda rng, t: 0.03 * rng.normal(size=(len(t), 3)).cumsum(axis=0),
}


@pytest.mark.parametrize("kind", DRIFTS)
@pytest.mark.parametrize("halflife", [None, 500])
def test_drift_does_not_stop_learning(rng, kind, halflife):
    X = rng.normal(size=(6000, 3)) + DRIFTS[kind](rng, np.arange(6000))
    detector = OnlineOutlierDetector(halflife=halflife).fit(X[:400])
    assert stream_rows(detector, X[400:])[-3000:].mean() < 0.04
    assert compute_alarm_rate(detector, np.add(X[-100:], [0, 0, 15])) > 0.95


@pytest.mark.parametrize("rows_per_day", [288, 24, 4])
def test_calendar_columns_do_not_stop_learning(rng, rows_per_day):
    days = np.arange(4000) / rows_per_day
    X = np.c_[
        days, days // 1 % 365, (days // 1 + 5) % 7, days % 1, rng.normal(size=4000)
    ]
    detector = OnlineOutlierDetector().fit(X[:300])
    assert stream_rows(detector, X[300:])[300:].mean() < 0.04
    assert compute_alarm_rate(detector, np.add(X[-100:], [0, 0, 0, 0, 8])) > 0.95


@few_examples
@given(seeds, st.sampled_from([1.5, 10, 50]), st.sampled_from([100, 300]))
def test_with_a_halflife_a_regime_becomes_normal_and_the_old_expires(
    seed, size, halflife
):
    rng = np.random.default_rng(seed)
    old = draw_sensors(rng, 1000)
    new = draw_sensors(rng, 15 * halflife) + size * FAULT
    detector = OnlineOutlierDetector(halflife=halflife).fit(old)
    assert compute_alarm_rate(detector, new) > 0.95
    assert stream_rows(detector, new, 50)[halflife:].mean() < 0.025
    assert compute_alarm_rate(detector, old) > 0.95


@pytest.mark.parametrize("n_idle", [50, 1000])
def test_with_a_halflife_an_idle_start_expires(rng, n_idle):
    X = np.r_[np.zeros((n_idle, 2)), rng.normal(50, 5, (4000, 2))]
    detector = OnlineOutlierDetector(halflife=200).fit(X[:1])
    assert stream_rows(detector, X[1:], 50)[n_idle + 200 :].mean() < 0.03
    assert detector.predict([[0, 0]]) == -1


@pytest.mark.parametrize("n_rows", [1, 2, 9, 10, 500])
@pytest.mark.parametrize("noise", [0, 1])
def test_scores_rank_rows_after_any_history(rng, n_rows, noise):
    X = [4.0, 0, 1] + noise * rng.normal(size=(n_rows, 3))
    detector = OnlineOutlierDetector().fit(X)
    rows = detector.location_ + np.outer([0, 1e-3, 1, 1e3, 1e9], [1, 2, 3])
    assert (np.diff(detector.decision_function(rows)) < 0).all()
