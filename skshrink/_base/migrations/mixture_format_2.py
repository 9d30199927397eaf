"""Format 2 of the cluster model, in cluster-select and in PCP.

This step follows that of `names`. It leaves no calibration, or one without a dense
network, and the estimator fits what is missing from the clusters as it loads.
"""

from functools import partial

import numpy as np

from .plain import Plain, is_record, make_record, map_records, rename_fields

_PREFIX = "covariance_estimator__"
# What stood for a ``covariance_estimator`` of None, and what does in format 3.
_OLD_DEFAULT = {"shrinkage": 0.0, "target": "identity", "max_rank": None}
_NEW_DEFAULT = {"shrinkage": "lancewicki", "target": "neighbors", "max_rank": None}
_OLD_TARGET: Plain = {"neighbor_power": 3, "prior_rows": (0, 0)}
_NEW_TARGET = {"neighbor_power": 6, "prior_rows": (15, 20)}
_MAX_SMALL_ROWS, _MIN_LARGE_ROWS = 256, 2048
# Format 3's default weight of the gated neurons, and its learning rate over format 2's.
_GATED_WEIGHT, _LEARNING_RATE_RATIO = 0.25, 0.01 / 2


def from_format_2(state: Plain) -> Plain:
    if "neurons_per_cluster" in state:
        return _convert_cluster_select(state)
    if "_inference" not in state:
        return state
    params = _convert_params(state["_started_with"], state)
    state = map_records(
        state, "MixtureStream", partial(_convert_stream, params=params, network="tasks")
    )
    return state | {"_started_with": params}


def _convert_cluster_select(state: Plain) -> Plain:
    is_hard = state["gate"] == "hard" and state["neurons_per_cluster"]
    obsolete = ("_valid", "loss_curve_", "n_iter_")
    converted = {name: value for name, value in state.items() if name not in obsolete}
    if (rate := state["learning_rate_init"]) == 2.0:
        converted["learning_rate_init"] = "auto"
    elif not is_hard and isinstance(rate, int | float):
        converted["learning_rate_init"] = rate * _LEARNING_RATE_RATIO
    if not is_record(old := state.get("_state"), "Selection"):
        return converted
    assert old is not None
    params = _convert_params(old["started_with"], state)
    stream = _convert_stream(old["stream"], params, None if is_hard else "gated")
    gated = old["network"]
    if gated is not None:
        gated = rename_fields(gated, slots="output_indices") | {"projection": None}
    if gated is not None and not old["hard"]:
        weight = old["stream"]["checkpoint"]["tuning"]["weights"].get("network", 0.0)
        *hidden, output_weights = gated["parameters"]
        gated["parameters"] = *hidden, output_weights * (weight / _GATED_WEIGHT)
        gated = gated if weight else None
    converted["_state"] = make_record(
        "Selection",
        stream=stream,
        gated=gated,
        hard=old["hard"],
        initial_params=params,
        hard_losses=tuple(state.get("loss_curve_", ()) if old["hard"] else ()),
    )
    return converted


def _convert_params(params: Plain, state: Plain) -> Plain:
    was_default = all(params[_PREFIX + k] == v for k, v in _OLD_DEFAULT.items())
    if not (was_default and state["covariance_estimator"] is None):
        return params
    return params | {_PREFIX + name: value for name, value in _NEW_DEFAULT.items()}


def _convert_stream(stream: Plain, params: Plain, network: str | None) -> Plain:
    """`network` is the new name of the score "network", or None for the hard gate."""
    old = stream["checkpoint"]
    mixture = rename_fields(
        old["backlog"]["mixture"], settings="config", sample="validation"
    )
    indices, n_features = np.empty(0, np.intp), len(mixture["scaler"]["scale"])
    mixture["feature_weights"] = np.ones(n_features)
    mixture["extremes"] = make_record(
        "ExtremeCounts", class_indices=indices, tails=indices, weights=np.empty(0)
    )
    n_rows, tuning = stream["n_rows"].sum(), old["tuning"]
    is_small = n_rows < _MAX_SMALL_ROWS and mixture["clusters"]["bases"] is None
    mixture["clusters"] = _convert_clusters(
        mixture["clusters"], None if is_small else tuning
    )
    # A refit is more accurate, except where it would rest on a few validation rows.
    is_large = n_rows >= _MIN_LARGE_ROWS and not mixture["config"]["halflife"]
    if tuning["weights"].get("network") and not len(mixture["validation"]["keys"]):
        is_large = False  # only the fitted weights know what that network adds
    needs_refit = network is not None and (is_small or is_large)
    rule = {name: params[_PREFIX + name] for name in _NEW_DEFAULT}
    # The converted fourth moments are for format 2's target.
    rule |= _NEW_TARGET if is_small else _OLD_TARGET
    mixture["config"] = mixture["config"] | {
        "rule": make_record("ClusterRule", **rule),
        "is_calibrated": network is not None,
    }
    checkpoint = make_record(
        "Checkpoint",
        snapshot=make_record(
            "Snapshot", mixture=mixture, buffer=old["backlog"]["rows"]
        ),
        n_rows=old["n_rows"],
        calibration=None if needs_refit else _convert_tuning(tuning, network),
        n_rows_at_refit=old["tuned_on"],
    )
    return stream | {"checkpoint": checkpoint}


def _convert_tuning(old: Plain, network: str | None) -> Plain:
    """Join the kernels that had several ridges, at their geometric mean."""
    new_names = {"network": network or "gated", "gaps": "missing_values"}
    weights = {"gaussian": 0.0, "heavy_tailed": 0.0}
    kernels = {
        k: w for k, w in old["weights"].items() if k.partition(" ")[0] in weights
    }
    for kind, weight in old["weights"].items():
        name = new_names.get(kind, kind.partition(" ")[0])
        weights[name] = weights.get(name, 0.0) + weight
    if weights.get("gated"):
        weights["gated"] = _GATED_WEIGHT
    factors = old["ridge_factors"]
    logs = [np.log(factors.get(kind, 1.0)) * weight for kind, weight in kernels.items()]
    factor = float(np.exp(sum(logs) / (sum(kernels.values()) or 1))) if network else 1.0
    return make_record(
        "Calibration",
        shortlist=make_record("Ensemble", weights={}, intercepts=np.empty(0)),
        final=make_record("Ensemble", weights=weights, intercepts=old["intercepts"]),
        ridge=old["ridge"] * factor,
        inverse_temperature=old["sharpness"],
        margin=np.inf,
        quadratic_ridge_factor=factors.get("quadratic", 1.0) / factor,
        residual_weight=old["outside"],
        network=None,
        histograms=rename_fields(old["histograms"], **new_names),
        recent=old["recent"] and rename_fields(old["recent"], units="scale"),
    )


def _convert_clusters(old: Plain, tuning: Plain | None) -> Plain:
    """Choose fourth moments, which were not kept, that give the old intensity."""
    clusters = rename_fields(old, rests="residuals", present="coverage")
    del clusters["empty_accumulator"], clusters["group_stats"]
    covariances = old["covariances"]
    rank, classes = covariances.shape[1], old["class_indices"]
    totals: np.ndarray = np.bincount(classes, old["weights"], len(old["n_rows"]))
    fractions: np.ndarray = old["weights"] / totals[classes]
    sizes: np.ndarray = np.maximum(fractions * old["n_rows"][classes], 1)
    traces = np.einsum("kii->k", covariances, dtype=float)
    norms = np.einsum("kij,kij->k", covariances, covariances, dtype=float)
    if tuning is None:  # what a Gaussian sample would have
        excess: np.ndarray = (sizes - 2).clip(0) / (sizes + 1) * (traces**2 + norms)
    else:
        intensities: np.ndarray = tuning["borrowed"] / (tuning["borrowed"] + sizes)
        excess = intensities * (sizes - 2).clip(0) * _measure_targets(old)
    fourths = norms + excess
    return clusters | {
        "inverse_effective_sizes": 1 / sizes,
        "thirds": np.zeros((len(sizes), rank)),
        "fourths": fourths,
    }


def _measure_targets(old: Plain) -> np.ndarray:
    """Return each covariance's squared distance from its format-2 target."""
    classes, covariances = old["class_indices"], old["covariances"].astype(float)
    traces = np.einsum("kii->k", covariances)
    if old["present"].shape[1] > 1 and old["bases"] is None:
        roots: np.ndarray = np.where(old["present"] > 0, old["present"], 1) ** -0.5
        covariances *= roots[:, None] * roots[:, :, None]
    distances, power = np.zeros(len(classes)), _OLD_TARGET["neighbor_power"]
    for class_index in np.flatnonzero(np.bincount(classes) > 1):
        own = np.flatnonzero(classes == class_index)
        centers, samples = old["means"][own].astype(float), covariances[own]
        if old["bases"] is not None:
            centers = centers @ old["bases"]["directions"][class_index].T
        offsets: np.ndarray = centers - centers[:, None]
        squares = np.vecdot(offsets, offsets) + 1e-20
        np.fill_diagonal(squares, np.inf)
        ratios: np.ndarray = squares.min(axis=1, keepdims=True) / squares
        weights: np.ndarray = old["weights"][own] * ratios**power + 1e-300
        weights /= weights.sum(axis=1, keepdims=True)
        between: np.ndarray = (offsets * weights[:, :, None]).mT @ offsets
        targets: np.ndarray = between / 2 + np.tensordot(weights, samples, 1)
        distances[own] = np.square(targets - samples).sum(axis=(1, 2))
    # The correction for coverage will scale the fourth moments with the squared trace.
    corrected = np.einsum("kii->k", covariances)
    return distances * (traces / np.where(corrected, corrected, 1)) ** 2
