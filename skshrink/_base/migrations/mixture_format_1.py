"""Format 1 of the cluster model, in cluster-select and in PCP."""

from functools import partial
from typing import Any

import numpy as np

from .plain import Plain, is_record, make_record, map_records

# Format 1 weighted a Gaussian and a heavy-tailed kernel at each of these ridges, then a
# linear and a quadratic discriminant, and chose one of these weights for the network.
_RIDGES = np.array([0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0])
_NETWORK_WEIGHTS = np.array([0.0, 0.25, 0.5, 1.0])
_INVERSE_TEMPERATURE, _LABEL_RIDGE = 12.0, 0.01
# Format 2 has per-class bases from this feature count on, with at most this many values
# in all.
_MIN_BASIS_FEATURES, _MAX_BASIS_VALUES = 128, 2_000_000
_PLAIN_COVARIANCE = {"shrinkage": 0.0, "target": "identity", "max_rank": None}


def from_format_1(state: Plain) -> Plain:
    selection = state.get("_state")
    if not is_record(selection, "Selection"):
        convert = partial(
            _convert_stream, started_with=state.get("_started_with"), network_weight=0.0
        )
        return map_records(state, "ClusterModel", convert)
    assert selection is not None
    network = selection["network"]
    totals, squares = network["gains"] if network else np.zeros((2, 1))
    network_weight = float(_NETWORK_WEIGHTS[np.argmax(totals - 2 * np.sqrt(squares))])
    stream = _convert_stream(
        selection["clusters"], selection["started_with"], network_weight
    )
    if network is not None:
        mixture = stream["checkpoint"]["backlog"]["mixture"]
        network = make_record(
            "GatedNetwork",
            ids=network["ids"],
            parameters=network["parameters"],
            slots=np.arange(network["parameters"][2].shape[2]),
            unit=mixture["scaler"]["unit"] * _compute_radius(mixture["clusters"]),
        )
    converted = make_record(
        "Selection",
        stream=stream,
        network=network,
        hard=selection["hard"],
        started_with=selection["started_with"],
    )
    return state | {"_state": converted}


def _compute_radius(clusters: Plain) -> float:
    """Return the median cluster radius, which scaled a neuron's input in format 1."""
    traces = np.einsum("kii->k", clusters["covariances"]) + clusters["rests"]
    if not (has_variance := traces > 0).any():
        return float(np.sqrt(clusters["means"].var(axis=0).sum() or 1.0))
    weights = clusters["weights"][has_variance]
    return float(
        np.sqrt(
            np.quantile(
                traces[has_variance], 0.5, weights=weights, method="inverted_cdf"
            )
        )
    )


def _convert_stream(old: Plain, started_with: Any, network_weight: float) -> Plain:
    scales, group = old["mixture"]["units"], old["mixture"]["empty_group"]
    plain = all(
        started_with[f"covariance_estimator__{k}"] == v
        for k, v in _PLAIN_COVARIANCE.items()
    )
    clusters, clock = _convert_clusters(old["mixture"], plain), old["n_folded"]
    no_rows = (
        np.empty((0, len(scales["scale"])), group["dtype"]),
        np.empty(0, np.intp),
        np.empty(0),
    )
    mixture = make_record(
        "LabelMixture",
        settings=make_record(
            "MixtureSettings",
            max_clusters=int(old["mixture"]["max_clusters"]),
            max_held_out=2048,
            euclidean=old["euclidean"],
            halflife=old["halflife"],
            rule=group["rule"],
            seed=old["seed"],
        ),
        scaler=make_record(
            "ColumnScaler",
            centre=scales["origin"],
            unit=scales["scale"],
            low=scales["low"],
            high=scales["high"],
        ),
        clusters=clusters,
        sample=make_record(
            "Sample", points=_make_points(no_rows, clock), keys=np.empty(0)
        ),
        clock=clock,
    )
    prior = _convert_tuning(
        old["blend"]["weights"], len(scales["scale"]), network_weight
    )
    n_rows = clusters["n_rows"]
    # In format 1, every component score included the log prior.
    totals = np.bincount(clusters["codes"], clusters["weights"], len(n_rows))
    log_priors = np.log(np.where(totals > 0, totals / totals.max(), 1))
    checkpoint = make_record(
        "Checkpoint",
        backlog=make_record("Backlog", mixture=mixture, rows=()),
        n_rows=n_rows,
        fallback=prior,
        tuning=prior | {"intercepts": (old["blend"]["weights"].sum() - 1) * log_priors},
        tuned_on=n_rows,
    )
    buffered = old["waiting"] or no_rows
    n_buffered = len(buffered[1])
    return make_record(
        "MixtureStream",
        checkpoint=checkpoint,
        later=(_make_points(buffered, clock),) if n_buffered else (),
        n_rows=n_rows + np.bincount(buffered[1], minlength=len(n_rows)),
        n_later=n_buffered,
        n_waiting=n_buffered,
        clock=clock + n_buffered,
        n_batches=clock + n_buffered,
    )


def _make_points(columns: tuple[np.ndarray, ...], start: int) -> Plain:
    rows, class_indices, weights = columns
    times = start + np.arange(len(class_indices))
    return make_record(
        "Points",
        rows=rows,
        codes=class_indices,
        weights=weights,
        times=times,
        batches=times,
    )


def _convert_tuning(blend: np.ndarray, n_features: int, network_weight: float) -> Plain:
    """Keep the components with non-zero weight; the gates used the heaviest ridge."""
    ridge_weights: np.ndarray = blend[:7] + blend[7:14]
    ridge = _RIDGES[ridge_weights.argmax()]
    kinds = [
        f"{kernel} {r}" for kernel in ("gaussian", "heavy_tailed") for r in _RIDGES
    ]
    factors = dict(
        zip(
            [*kinds, "quadratic"],
            (np.r_[_RIDGES, _RIDGES, _LABEL_RIDGE] / ridge).tolist(),
        )
    )
    weights = zip(
        [*kinds, "linear", "quadratic", "network"], [*blend.tolist(), network_weight]
    )
    return make_record(
        "Tuning",
        weights={kind: weight for kind, weight in weights if weight},
        intercepts=np.empty(0),
        ridge=np.full(n_features, ridge),
        ridge_factors=factors,
        outside=1.0,
        sharpness=_INVERSE_TEMPERATURE,
        borrowed=0.0,
        single_variance=0.0,
        histograms={},
        recent=None,
    )


def _convert_clusters(old: Plain, plain: bool) -> Plain:
    """Stack the per-cluster statistics into arrays."""
    groups, p = old["groups"], len(old["units"]["scale"])
    group_stats = tuple(stats for group in groups for stats in group["clusters"])
    class_indices = np.repeat(
        np.arange(len(groups)), [len(group["clusters"]) for group in groups]
    )
    weights = np.array([stats["weight"] for stats in group_stats])
    means = np.array([stats["mean"] for stats in group_stats])
    factors, traces = zip(*map(_factor_excess_covariance, group_stats))
    dtype, bases, pooled = "float64", None, None
    if p >= _MIN_BASIS_FEATURES:
        dtype = "float32"
        bases = _compute_bases(factors, class_indices, weights, len(groups))
        factors = tuple(
            f @ bases["directions"][class_index].T
            for f, class_index in zip(factors, class_indices)
        )
        pooled = old["pooled"] and _compute_within_cluster_covariance(
            old["pooled"], means, class_indices, weights
        )
    covariances = np.array([factor.T @ factor for factor in factors])
    return make_record(
        "Clusters",
        codes=class_indices,
        ids=np.array([i for group in groups for i in group["ids"]]),
        weights=weights,
        means=means.astype(dtype),
        covariances=covariances.astype(dtype),
        rests=np.maximum(np.array(traces) - np.einsum("kii->k", covariances), 0),
        present=np.ones((len(class_indices), 1), dtype),
        n_rows=np.array([group["n_rows"] for group in groups]),
        next_id=old["next_id"],
        bases=bases,
        pooled=pooled,
        blank=None if plain else old["empty_group"]["blank"],
        summaries=() if plain else group_stats,
    )


def _get_covariance(stats: Plain) -> np.ndarray:
    scales = np.ldexp(np.ones(len(stats["mean"])), stats["exponent"])
    return stats["second"] * np.outer(scales, scales)


def _factor_excess_covariance(stats: Plain) -> tuple[np.ndarray, float]:
    """Return a factor of the covariance less its smallest eigenvalue, and the trace."""
    if is_record(stats, "Sketch"):
        scale = np.ldexp(1.0, stats["exponent"])
        lengths = np.linalg.norm(stats["factor"], axis=1)
        axes, variances = stats["factor"] / lengths[:, None], (lengths * scale) ** 2
        residual, n_other = stats["discarded"] * scale**2, axes.shape[1] - len(axes)
    else:
        variances, vectors = np.linalg.eigh(_get_covariance(stats))
        axes, residual, n_other = vectors.T, 0.0, 0
    floor = residual / n_other if n_other else variances.min()
    excess: np.ndarray = np.maximum(variances - floor, 0)
    return axes * np.sqrt(excess)[:, None], variances.sum() + residual


def _compute_bases(
    factors: tuple[np.ndarray, ...],
    class_indices: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
) -> Plain:
    """Compute each class's principal directions from its clusters' `factors`."""
    p, rank = factors[0].shape[1], _MIN_BASIS_FEATURES
    while rank > 4 and rank * n_classes * p > _MAX_BASIS_VALUES:
        rank = rank * 3 // 4 if rank % 3 else rank * 2 // 3
    directions, images = np.zeros((2, n_classes, rank, p), np.float32)
    for class_index in np.unique(class_indices):
        members = np.flatnonzero(class_indices == class_index)
        member_weights: np.ndarray = weights[members]
        roots = np.sqrt(member_weights / member_weights.sum())
        stack = np.vstack(
            [
                *(factors[k] * root for k, root in zip(members, roots)),
                np.zeros((rank, p)),
            ]
        )
        _, lengths, axes = np.linalg.svd(stack, full_matrices=False)
        directions[class_index] = axes[:rank]
        images[class_index] = axes[:rank] * lengths[:rank, None] ** 2
    return make_record("Bases", directions=directions, images=images)


def _compute_within_cluster_covariance(
    pooled: Plain, means: np.ndarray, class_indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Subtract the between-cluster scatter from the covariance pooled over classes."""
    centers = np.zeros((class_indices.max() + 1, means.shape[1]))
    np.add.at(
        centers,
        class_indices,
        means * (weights / np.bincount(class_indices, weights)[class_indices])[:, None],
    )
    offsets = (means - centers[class_indices]) * np.sqrt(weights / weights.sum())[
        :, None
    ]
    variances, axes = np.linalg.eigh(_get_covariance(pooled) - offsets.T @ offsets)
    clipped: np.ndarray = np.maximum(variances, 0)
    return ((axes * clipped) @ axes.T).astype(np.float32)
