"""Format 2 changes common to all estimators: field names, batches and buffers."""

import numpy as np

from ..record import KIND
from .plain import Plain, make_record, map_records, rename_fields

_RECORDS = {
    "ColumnScaler": {"centre": "center", "unit": "scale"},
    "GatedNetwork": {"unit": "scale"},
    "Labels": {"by_code": "by_index"},
    "Clusters": {
        "codes": "class_indices",
        "blank": "empty_accumulator",
        "summaries": "group_stats",
    },
    "PerClass": {"blank": "empty_accumulator", "summaries": "group_stats"},
    "Sample": {"points": "batch"},
    "Running": {"summary": "stats"},
    "Stream": {"pending": "buffer"},
    "Window": {"blank": "empty_accumulator", "kept": "blocks"},
    "WindowBlock": {"blank": "empty_accumulator"},
    "GappySummary": {"partial": "incomplete", "partial_weight": "incomplete_weight"},
    "PairMoments": {"anchor": "reference", "concentration": "inverse_effective_size"},
    "OptimizerState": {"head_start": "initial_weight"},
    **{
        name: {"concentration": "inverse_effective_size"}
        for name in ("Moments", "ColumnMoments", "Sketch", "Pooled", "ClassPairSums")
    },
}
# For each record: its field of buffered parts, and the counters that become redundant.
_BUFFERS = {
    "Stream": ("pending", ["n_pending"]),
    "ClassStream": ("pending", ["n_pending"]),
    "MixtureStream": ("later", ["n_later", "n_waiting"]),
    "Backlog": ("rows", []),
    "Screen": ("waiting", []),
    "WarmUp": ("calls", ["n_rows"]),
}


def from_format_2(state: Plain) -> Plain:
    for name in ("Points", "ClassBatch", "Examples"):
        state = map_records(state, name, _convert_batch)
    for name in _BUFFERS:
        state = map_records(state, name, _convert_buffer)
    for name in _RECORDS:
        state = map_records(
            state, name, lambda old: rename_fields(old, **_RECORDS[old[KIND]])
        )
    return rename_fields(state, _folded_width="_hashed_width")


def _convert_batch(old: Plain) -> Plain:
    return make_record(
        "LabeledBatch",
        source=old["source"][old["index"]] if "source" in old else old["rows"],
        class_indices=old["codes"],
        weights=old["weights"],
        arrivals=np.c_[old["times"], old["batches"]] if "times" in old else None,
        row_indices=None,
    )


def _convert_buffer(old: Plain) -> Plain:
    field, counters = _BUFFERS[old[KIND]]
    parts = old[field]
    if counters:
        n_rows = old[counters[0]]
    else:
        n_rows = sum(len(p["weights"]) if type(p) is dict else 1 for p in parts)
    kept = {name: value for name, value in old.items() if name not in counters}
    buffer = make_record("RowBuffer", parts=tuple(parts), n_rows=n_rows)
    return rename_fields(kept | {field: buffer}, calls="buffer")
