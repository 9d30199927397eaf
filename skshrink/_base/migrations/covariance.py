"""Older formats of `OnlineShrinkageCovariance`."""

from .plain import Plain

_FORMAT_1_PARAMETERS = (
    "shrinkage",
    "target",
    "assume_centered",
    "store_precision",
    "halflife",
    "window",
    "max_rank",
    "n_jobs",
)


def from_format_1(state: Plain) -> Plain:
    """Convert the positional `_checked` parameters to a dict."""
    if "_checked" not in state:
        return state
    return state | {"_checked": dict(zip(_FORMAT_1_PARAMETERS, state["_checked"]))}
