"""Older formats of the networks that learn tasks, and of the other baselines."""

from functools import partial

import numpy as np

from ..record import KIND
from .plain import Plain, make_record, map_records, rename_fields

# Format 2 treats a value far outside a column's learned range as missing. Format 1
# stored no range, so its columns get the maximum scaled range.
_MAX_ABS_VALUE = 1e4
_FORMAT_3_NAMES = {
    "TaskBook": {"homes": "label_tasks"},
    "BoundaryFinder": {"waiting": "buffer"},
    "SingleNetwork": {"input_scale": "scaler"},
    "TaskStream": {"unexplained": "residual_fraction", "recent": "recent_frequencies"},
    "TaskModel": {
        "input_scale": "scaler",
        "reads": "dependencies",
        "say": "ensemble_weight",
        "lent": "frozen_blocks",
    },
}


def from_format_1(state: Plain) -> Plain:
    if "_book" not in state:
        return state
    for saved_as in ("TaskModel", "SingleNetwork"):
        state = map_records(
            state, saved_as, partial(rename_fields, intake="input_scale")
        )
    state = rename_fields(
        map_records(state, "Scaler", _convert_scaler), _book="_registry"
    )
    finder = state["_boundaries"]
    totals = finder["counts"]
    if "_inference" in state:
        state = _convert_pcp(state)
        inference = state["_inference"]
        n_rows = inference["clusters"]["n_rows"]
        totals = np.bincount(inference["labels"], n_rows).astype(np.intp)
    task_indices = state["_registry"]["homes"]
    totals = np.pad(totals, (0, max(len(task_indices) - len(totals), 0)))[
        : len(task_indices)
    ]
    # A class whose rows were not counted must not be treated as rare.
    totals = np.where((totals == 0) & (task_indices >= 0), totals.max(), totals)
    finder = finder | {"totals": totals, "latest": np.empty(0, np.intp), "n_single": 0}
    return state | {"_boundaries": finder}


def from_format_2(state: Plain) -> Plain:
    state = map_records(state, "Reservoir", _convert_reservoir)
    if "_registry" not in state:
        return state
    state = map_records(state, "Intake", _convert_input_scale)
    for saved_as in _FORMAT_3_NAMES:
        state = map_records(
            state,
            saved_as,
            lambda old: rename_fields(old, **_FORMAT_3_NAMES[old[KIND]]),
        )
    # Held-out rows were chosen by position, so no key is certain to be unseen.
    state = map_records(state, "TaskModel", lambda task: task | {"max_key": 0.0})
    return state | {"n_iter_": len(state["loss_curve_"])}


def _convert_input_scale(old: Plain) -> Plain:
    """Mark sentinels in every column, since format 2 made extreme values missing."""
    scaler = old["scaler"]
    center, buffer = scaler["columns"]["center"], scaler["latest"]
    sentinels = make_record(
        "Sentinels",
        nearest=np.array([center, center]),
        counts=np.ones((2, len(center), 1), np.int32),
    )
    return make_record(
        "InputScaler",
        columns=scaler["columns"],
        sentinels=sentinels,
        class_counts=np.bincount(buffer["class_indices"] if buffer else [0]),
        gain=scaler["gain"],
        is_fixed=scaler["settled"],
        buffer=buffer,
        imputer=scaler["imputer"],
        mean_weight=old["mean_weight"],
        n_rows=old["n_rows"],
    )


def _convert_reservoir(old: Plain) -> Plain:
    fields = {name: value for name, value in old.items() if name != "sample"}
    return fields | {"batch": old["sample"]["batch"], "keys": old["sample"]["keys"]}


def _convert_scaler(old: Plain) -> Plain:
    center, varied = old["centre"].astype(float), np.isfinite(old["spread"])
    median_scale = np.median(old["spread"][varied]) if varied.any() else 1
    scale = np.where(varied, old["spread"], median_scale).astype(float)
    margin, latest = _MAX_ABS_VALUE * scale * varied, None
    if (rows := old["sample"]) is not None:
        index = np.arange(len(rows))
        latest = make_record(
            "Examples",
            source=rows,
            index=index,
            codes=0 * index,
            weights=np.ones(len(rows)),
        )
    return make_record(
        "NetworkScaler",
        columns=make_record(
            "ColumnScaler",
            centre=center,
            unit=scale,
            low=center - margin,
            high=center + margin,
        ),
        gain=old["gain"],
        settled=latest is None,
        latest=latest,
        imputer=None,
    )


def _convert_pcp(state: Plain) -> Plain:
    """Give the networks an ensemble weight of 1 within their tasks, as in format 1."""
    old, model = state["_inference"], state["_state"]
    stream, tasks, labels = old["clusters"], old["tasks"], old["labels"]
    clusters = stream["checkpoint"]["backlog"]["mixture"]["clusters"]
    totals = np.zeros(len(tasks))
    for part in (clusters, *stream["later"]):
        totals += np.bincount(part["codes"], part["weights"], len(tasks))
    model = model | {
        "tasks": tuple(
            task | {"totals": totals[tasks == index], "say": 1.0}
            for index, task in enumerate(model["tasks"])
        ),
        "streams": {
            index: task_stream | {"recent": None, "loss": np.inf}
            for index, task_stream in model["streams"].items()
        },
        "dropped": {},
    }
    if buffered := state["_boundaries"]["waiting"]:
        new, pairs = np.unique(buffered["codes"], return_inverse=True)
        stream = _append_rows(stream, buffered, len(tasks) + pairs)
        tasks, labels = np.append(tasks, np.full(len(new), -1)), np.append(labels, new)
    inference = make_record(
        "TaskInference", clusters=stream, tasks=tasks, labels=labels, fixed=tasks >= 0
    )
    return state | {"_state": model, "_inference": inference}


def _append_rows(stream: Plain, examples: Plain, class_indices: np.ndarray) -> Plain:
    """Append the rows that have no task yet to the cluster model's buffer."""
    times = stream["clock"] + np.arange(len(class_indices))
    points = make_record(
        "Points",
        rows=examples["source"][examples["index"]],
        codes=class_indices,
        weights=examples["weights"],
        times=times,
        batches=times,
    )
    n_rows = np.bincount(class_indices)
    n_rows[: len(stream["n_rows"])] += stream["n_rows"]
    checkpoint = stream["checkpoint"]
    buffer = checkpoint["backlog"] | {"rows": (*stream["later"], points)}
    return stream | {
        "checkpoint": checkpoint | {"backlog": buffer, "n_rows": n_rows},
        "later": (),
        "n_rows": n_rows,
        "n_later": 0,
        "n_waiting": stream["n_waiting"] + len(class_indices),
        "clock": stream["clock"] + len(class_indices),
    }
