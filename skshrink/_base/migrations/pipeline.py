"""Older formats of `StreamPipeline`."""

from ..record import KIND
from .plain import Plain, make_record, map_records, rename_fields

_FORMAT_1_ATTRIBUTES = ("_settings", "_warm_up", "_dormant")


def from_format_1(state: Plain) -> Plain:
    """Keep the fitted scalers, and end a warm-up that has buffered a whole task."""
    if "_dormant" not in state:
        return state
    warm_up = state["_warm_up"]
    if warm_up and any(call["method"] == "fit_task" for call in warm_up["calls"]):
        warm_up = None
    progress = make_record(
        "PipelineProgress",
        settings=state["_settings"],
        columns=None,
        warm_up=warm_up,
        resting={},
    )
    kept = {k: value for k, value in state.items() if k not in _FORMAT_1_ATTRIBUTES}
    return kept | {"_progress": progress}


def from_format_2(state: Plain) -> Plain:
    state = map_records(
        state, "RestingColumns", lambda old: old | {KIND: "ConstantColumns"}
    )
    return map_records(
        state,
        "PipelineProgress",
        lambda old: rename_fields(old, resting="constant_columns"),
    )
