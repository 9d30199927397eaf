"""Slow, direct transcriptions of the batch formulas, which keep every row."""

import numpy as np

LINEAR_RULES = ["lancewicki", "ledoit_wolf", "oas", 0.3]
RULES = [*LINEAR_RULES, "nonlinear"]


def make_skewed_rows(n_samples, n_features, seed=0):
    """Return correlated rows whose third moment exposes approximate updates."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(n_features) + rng.normal(size=(n_features, n_features)) / 3
    return rng.exponential(size=(n_samples, n_features)) @ mixing + 2


def assert_close(actual, expected, tol=1e-10):
    """Compare relative to the largest entry."""
    atol = tol * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def compute_lancewicki_intensity(S, nu, n):
    """Equations (9) to (11)."""
    p = len(S)
    if n <= 2 + 1e-9:
        return 1.0
    T = np.trace(S) / p * np.eye(p)
    factor = n / ((n - 1) ** 2 * (n - 2))
    V_S = factor * (nu - (n - 1) ** 2 / n * np.sum(S**2))
    V_T = factor / p * (nu - (n - 1) ** 2 / n * np.trace(S) ** 2)
    return np.clip((V_S - V_T) / np.sum((T - S) ** 2), 0, 1)


def shrink_quadratic_inverse(S, n):
    p = len(S)
    c = p / n
    eigenvalues, vectors = np.linalg.eigh(S)
    inv = 1 / eigenvalues[max(p - n, 0) :]
    h = min(c**2, 1 / c**2) ** 0.35 / p**0.35
    d = [1 / ((c - 1) * inv.mean())] * (p - n) if p > n else []
    for l_i in inv:
        D = (inv - l_i) ** 2 + h**2 * inv**2
        t = np.mean(inv * (inv - l_i) / D)
        A = t**2 + np.mean(h * inv**2 / D) ** 2
        divisor = A if p > n else (1 - c) ** 2 + 2 * c * (1 - c) * t + c**2 * A
        d.append(1 / l_i / divisor)
    return (vectors * d) @ vectors.T * np.trace(S) / np.sum(d)


def compute_covariance(
    X,
    weights=None,
    *,
    shrinkage="lancewicki",
    target="identity",
    assume_centered=False,
    halflife=None,
    window=None,
):
    X = np.asarray(X, dtype=float)
    w = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
    if halflife:
        w = w * 0.5 ** (np.arange(len(X))[::-1] / halflife)
    if window:
        X, w = X[-window:], w[-window:]
    n, p = max(w.sum(), w.sum() ** 2 / np.sum(w**2)), X.shape[1]
    Y = X if assume_centered else X - np.average(X, axis=0, weights=w)
    scale = np.ones(p)
    if target == "diagonal":
        scale = np.sqrt(np.average(Y**2, axis=0, weights=w))
    Y = Y / scale
    S = (Y.T * w) @ Y / w.sum()
    fourth = np.average(np.sum(Y**2, axis=1) ** 2, weights=w)
    norm, trace = np.sum(S**2), np.trace(S)
    distance = np.sum((S - trace / p * np.eye(p)) ** 2)
    if shrinkage in ("lancewicki", "nonlinear") and not assume_centered:
        S = S * n / (n - 1)

    if shrinkage == "nonlinear":
        dof = int(n + 1e-9) - (not assume_centered)
        return shrink_quadratic_inverse(S, dof) * np.outer(scale, scale)
    if shrinkage == "lancewicki" and assume_centered:
        intensity = (fourth - norm - (fourth - trace**2) / p) / (n - 1) / distance
    elif shrinkage == "lancewicki":
        intensity = compute_lancewicki_intensity(S, n * fourth, n)
    elif shrinkage == "ledoit_wolf":
        intensity = (fourth - norm) / n / distance
    elif shrinkage == "oas":
        intensity = (norm + trace**2) / (n + 1) / distance
    else:
        intensity = shrinkage
    intensity = np.clip(intensity, 0, 1)
    shrunk = (1 - intensity) * S + intensity * np.trace(S) / p * np.eye(p)
    return shrunk * np.outer(scale, scale)


def fit_in_batches(model, X, weights=None, size=1):
    for start in range(0, len(X), size):
        batch = slice(start, start + size)
        model.partial_fit(X[batch], None, None if weights is None else weights[batch])
    return model
