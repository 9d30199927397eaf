"""Simulated sensors, and the loop that predicts and then learns."""

import numpy as np

#: A shift of one unit in one sensor; its residual standard deviation is 0.22.
FAULT = np.eye(6)[2]


def draw_sensors(rng, n_rows, n_features=6):
    """Draw columns with one common factor, and independent noise of 0.2."""
    return rng.normal(size=(n_rows, 1)) + 0.2 * rng.normal(size=(n_rows, n_features))


def remove_values(rng, X, fraction):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def stream_rows(detector, X, batch_size=100):
    """Predict and then learn each batch; return a mask of the alarms."""
    alarms = []
    for start in range(0, len(X), batch_size):
        alarms.append(detector.predict(X[start : start + batch_size]) == -1)
        detector.partial_fit(X[start : start + batch_size])
    return np.concatenate(alarms)


def compute_alarm_rate(detector, X):
    return (detector.predict(X) == -1).mean()
