"""Older formats of `OnlineDiscriminantAnalysis`."""

import numpy as np

from .plain import Plain, is_record, make_record, map_records


def from_format_1(state: Plain) -> Plain:
    """Add empty fields for missing and extreme values; the moments are unchanged."""
    return map_records(state, "ClassStream", _convert_stream)


def _convert_stream(stream: Plain) -> Plain:
    moments = stream["moments"]
    stats = moments.get("scatter") or moments["blank"]
    p = len(stats["mean"])
    return stream | {
        "incomplete": make_record("IncompleteRows", batches=(), summed={}),
        "suspects": _make_batch(np.empty((0, p)), np.empty(0, np.intp), np.empty(0)),
        "hashed": False,
        "halflife": None,
        "pending": tuple(_make_batch(*batch) for batch in stream["pending"]),
        "n_rows": 0,
        "high_water": None,
    }


def _make_batch(
    rows: np.ndarray, class_indices: np.ndarray, weights: np.ndarray
) -> Plain:
    return make_record("ClassBatch", rows=rows, codes=class_indices, weights=weights)


def from_format_2(state: Plain) -> Plain:
    """Regroup the statistics, after `names.from_format_2`."""
    state = map_records(state, "Pooled", _add_class_scatters)
    state = map_records(state, "ClassPairSums", _convert_pair_sums)
    return map_records(state, "ClassStream", _regroup_stream)


def _add_class_scatters(pooled: Plain) -> Plain:
    """Divide the pooled variances among the classes, by weight."""
    stats, weights = pooled["scatter"], pooled["weights"]
    scatters = np.zeros(len(stats["mean"]))
    if is_record(stats, "Moments"):
        with np.errstate(over="ignore"):
            scatters = stats["weight"] * stats["second"].diagonal()
            scatters = np.ldexp(scatters, 2 * stats["exponent"])
    fractions = weights / (weights.sum() or 1.0)
    return pooled | {"class_scatters": np.outer(fractions, scatters)}


def _convert_pair_sums(old: Plain) -> Plain:
    """A column's variance in each pair was not kept, so use that of all its values."""
    counts, weight, size = old["counts"], old["weight"], old["inverse_effective_size"]
    divisors: np.ndarray = np.where(counts > 0, counts, np.inf)
    means = old["sums"] / divisors
    covariances = old["products"] / divisors - means * means.T
    variances: np.ndarray = np.maximum(covariances.diagonal(), 0.0)
    pairs = make_record(
        "PairMoments",
        assume_centered=False,
        reference=old["center"],
        exponent=np.zeros(len(counts), dtype=np.int32),
        weights=counts,
        inverse_effective_size=np.minimum(size * weight / divisors, 1.0),
        means=means,
        variances=variances[:, np.newaxis] * (counts > 0),
        covariances=covariances,
    )
    return make_record(
        "ClassPairs", weight=weight, inverse_effective_size=size, pairs=pairs
    )


def _regroup_stream(old: Plain) -> Plain:
    retained, no_indices = old["suspects"], np.empty(0, np.intp)
    counts = make_record(
        "ExtremeCounts", class_indices=no_indices, tails=no_indices, weights=np.empty(0)
    )
    summed = make_record(
        "ClassStatistics",
        complete=old["moments"],
        incomplete=old["incomplete"],
        extreme_counts=counts,
        ranges=_find_ranges(old.get("extremes"), retained["source"]),
        nonzero_weights=np.zeros(retained["source"].shape[1])
        if old["hashed"]
        else None,
    )
    return make_record(
        "ClassStream",
        summed=summed,
        retained=retained,
        sentinels=make_record("ClassSentinels", tails=no_indices, values=np.empty(0)),
        buffer=old["pending"],
        **{name: old[name] for name in ("halflife", "n_rows", "high_water")},
    )


def _find_ranges(extremes: Plain | None, retained: np.ndarray) -> np.ndarray:
    """Return the lowest and highest value in each column's tails that was summed."""
    ranges = np.full((2, retained.shape[1]), np.nan)
    if extremes is None:
        return ranges
    for column, (highest, lowest) in enumerate(extremes["tails"].swapaxes(0, 1)):
        values = np.append(highest, -lowest)
        values = values[np.isfinite(values) & ~np.isin(values, retained[:, column])]
        if len(values):
            ranges[:, column] = values.min(), values.max()
    return ranges
