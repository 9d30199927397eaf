"""Measure how close each shrinkage rule comes, on simulated and real data.

The real data needs skfolio and precise.
"""

import warnings

import numpy as np
from common import parser, print_table, read
from sklearn.base import clone
from sklearn.covariance import LedoitWolf
from sklearn.model_selection import KFold

from skshrink import OnlineShrinkageCovariance

RULES = ["lancewicki", "ledoit_wolf", "oas", "nonlinear"]


def measure_simulated(repeats=30):
    """Squared error on Gaussian rows, with variances 1, 3 and 10 in the ratio 1:2:2."""
    rng, table = np.random.default_rng(0), []
    for n, p in [(5, 50), (25, 50), (51, 50), (100, 200), (600, 200)]:
        truth = np.diag(np.repeat([1.0, 3.0, 10.0], [p // 5, 2 * p // 5, 2 * p // 5]))
        errors = np.zeros(len(RULES))
        for _ in range(repeats):
            model = OnlineShrinkageCovariance(target="identity").fit(
                rng.normal(size=(n, p)) @ truth**0.5
            )
            errors += [model.set_params(shrinkage=r).error_norm(truth) for r in RULES]
        table.append([n, p, *(f"{error / repeats:.2f}" for error in errors)])
    print_table(["n", "p", *RULES], table)


def compare_rules(directory, hold=21):
    """Yearly volatility of the minimum-variance portfolio, rebalanced each month."""
    returns = read("ftse100", directory)["X"]
    memories = [{"window": n} for n in (60, 250, 1000)] + [{"halflife": 120}]
    choices = [(0.0, "identity"), ("lancewicki", "auto"), ("nonlinear", "auto")]
    choices += [(rule, target) for target in ("identity", "diagonal") for rule in RULES]
    table = []
    for rule, target in choices:
        table.append([rule or "none", target if rule else "-"])
        for memory in memories:
            model = OnlineShrinkageCovariance(shrinkage=rule, target=target, **memory)
            model.fit(returns[:1000])
            gains = []
            for start in range(1000, len(returns), hold):
                weights, month = model.precision_.sum(axis=1), returns[start:][:hold]
                gains.extend(month @ weights / weights.sum())
                model.partial_fit(month)
            table[-1].append(f"{100 * np.std(gains) * np.sqrt(252):.2f}")
    names = [f"{name}={n}" for memory in memories for name, n in memory.items()]
    print_table(["shrinkage", "target", *names], table)
    print(f"Equal weights: {100 * returns[1000:].mean(1).std() * np.sqrt(252):.2f}\n")


def insert_missing(X, rng):
    """List a quarter of the assets late, and delete 2% of the values."""
    X, (n, p) = X.copy(), X.shape
    for asset in rng.choice(p, p // 4, replace=False):
        X[: rng.integers(n // 2, int(0.92 * n)), asset] = np.nan
    X[rng.random(X.shape) < 0.02] = np.nan
    return X


def make_estimators(window):
    """Return functions from rows to a covariance; tuned peers have several."""
    import precise
    from skfolio.moments import EWCovariance

    def wrap(model, prepare=np.asarray):
        return lambda X: clone(model, safe=False).fit(prepare(X)).covariance_

    nonlinear = OnlineShrinkageCovariance(shrinkage="nonlinear", target="diagonal")
    return {
        "default": [wrap(OnlineShrinkageCovariance())],
        "nonlinear, diagonal": [wrap(nonlinear)],
        "LedoitWolf": [wrap(LedoitWolf(), np.nan_to_num)],
        "skfolio EWCovariance": [
            wrap(EWCovariance(half_life=window * factor, min_observations=15))
            for factor in (0.25, 1, 4)
        ],
        "precise LedoitWolfCovariance": [
            wrap(precise.LedoitWolfCovariance(r=factor / window), np.nan_to_num)
            for factor in (1, 3, 9)
        ],
    }


def backtest(estimate, windows):
    """Return yearly risk, realized over predicted risk, and turnover a rebalance."""
    gains, variances, portfolios = [], [], []
    for past, future in windows:
        with warnings.catch_warnings(action="ignore"):  # about repaired matrices
            weights = np.linalg.solve(estimate(past), np.ones(past.shape[1]))
        variances.append(1 / weights.sum())
        portfolios.append(weights / weights.sum())
        gains.extend(future @ portfolios[-1])
    turnover = abs(np.diff(portfolios, axis=0)).sum(axis=1).mean()
    risk = np.std(gains)
    return 100 * risk * np.sqrt(252), risk / np.sqrt(np.mean(variances)), turnover


def compare_peers(directory, n_draws=3, every=126, hold=63):
    """Backtest on complete windows, and on the same ones with missing values."""
    for name, window in [("ftse100", 500), ("sp226", 250)]:
        returns, table = read(name, directory)["X"].astype(float), []
        ends = range(window, len(returns) - hold, every)
        complete = [(returns[i - window : i], returns[i : i + hold]) for i in ends]
        draws = [
            [(insert_missing(past, rng), future) for past, future in complete]
            for rng in map(np.random.default_rng, range(n_draws))
        ]
        for label, candidates in make_estimators(window).items():
            table.append([label])
            for panels in [complete], draws:
                figures = min(
                    np.mean([backtest(each, panel) for panel in panels], 0).tolist()
                    for each in candidates
                )
                table[-1] += [f"{figure:.2f}" for figure in figures]
        columns = ["risk", "ratio", "turnover"]
        print_table([name, *columns, *(f"{c}, missing" for c in columns)], table)


def measure_low_rank(directory):
    """Held-out log-likelihood for each gene, streaming ten rows at a time."""
    X, table = read("prostate", directory)["X"], []
    for max_rank in (5, 20, 50, 101, None):
        scores, intensities = [], []
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            model = OnlineShrinkageCovariance(target="identity", max_rank=max_rank)
            for batch in np.array_split(train, 8):
                model.partial_fit(X[batch])
            scores.append(model.score(X[test]) / X.shape[1])
            intensities.append(model.shrinkage_)
        megabytes = 8e-6 * X.shape[1] * min(max_rank or X.shape[1], X.shape[1])
        figures = [f"{np.mean(values):.4f}" for values in (scores, intensities)]
        table.append([max_rank, *figures, f"{megabytes:.1f}"])
    print_table(["max_rank", "log-likelihood a gene", "intensity", "matrix, MB"], table)


if __name__ == "__main__":
    directory = parser(__doc__).parse_args().data
    measure_simulated()
    if directory is not None:
        compare_rules(directory)
        compare_peers(directory)
        measure_low_rank(directory)
