"""Older formats of `OnlineOutlierDetector`."""

import numpy as np

from .plain import Plain, is_record, make_record

_SCORE_BYTES = 8  # which precede each buffered row
_TRUSTED, _EXCLUDED = 1, -1


def from_format_2(state: Plain) -> Plain:
    """Convert the `Monitor` record, and join its two buffers. Runs after `names`."""
    if not is_record(state.get("_state"), "Monitor"):
        return state
    old, state = state["_state"], dict(state)
    rows = [part[_SCORE_BYTES:] for part in old["screen"]["waiting"]["parts"]]
    rows += state.pop("_recent", ())
    state.pop("_max_recent", None)
    initial_params = dict(state.pop("_started_with"))
    del initial_params["false_alarm_rate"]
    warm_up_rows = is_trusted = None
    if old["kept"] is not None:
        is_kept = old["standing"] != _EXCLUDED
        warm_up_rows = old["kept"][is_kept]
        is_trusted = old["standing"][is_kept] == _TRUSTED
    # Format 2 has no successive differences. A column with a floor on its standard
    # deviation was mostly ties, and gets those of an indicator with that deviation.
    has_floor = np.where(old["floors"] > 0, 1.0, 0.0)
    differences = make_record(
        "Differences",
        n_pairs=100 * has_floor,
        n_changes=20 * has_floor,
        mean_step=3 * old["floors"],
        rms_step=3 * old["floors"],
    )
    unchanged = ("rate", "rule", "target", "rounding", "history", "scores")
    new = make_record(
        "DetectorState",
        **{name: old[name] for name in unchanged},
        differences=differences,
        column_weights=old["presence"],
        fault_filter=make_record("FaultFilter", level=None, is_in_fault=False),
        warm_up_rows=warm_up_rows,
        is_trusted=is_trusted,
        late_rows=old["late"],
    )
    buffer = make_record("RowBuffer", parts=tuple(rows), n_rows=len(rows))
    return state | {"_state": new, "_buffer": buffer, "_initial_params": initial_params}
