"""Migration of a saved estimator, in its plain form, to the current format.

A step takes the attributes of any estimator, as dicts, tuples and arrays, and returns
new ones. It imports no class or constant of the models, since those change.
"""

from collections.abc import Callable

from . import (
    covariance,
    discriminant,
    encoder,
    mixture_format_1,
    mixture_format_2,
    names,
    outliers,
    pipeline,
    tasks,
)
from .plain import Plain

#: For each released format, the steps that lead to the next one.
STEPS: dict[int, tuple[Callable[[Plain], Plain], ...]] = {
    1: (
        covariance.from_format_1,
        discriminant.from_format_1,
        mixture_format_1.from_format_1,
        pipeline.from_format_1,
        tasks.from_format_1,
    ),
    2: (
        names.from_format_2,
        discriminant.from_format_2,
        encoder.from_format_2,
        pipeline.from_format_2,
        tasks.from_format_2,
        mixture_format_2.from_format_2,
        outliers.from_format_2,
    ),
}
FORMAT_VERSION = max(STEPS) + 1


def upgrade(saved: Plain, name: str) -> Plain:
    """Return the `saved` attributes of the class `name` in the current format."""
    state = dict(saved)
    if (version := state.pop("format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was saved in format version {version}, and this release "
            f"reads up to {FORMAT_VERSION}. Upgrade skshrink."
        )
    for older in range(version, FORMAT_VERSION):
        for step in STEPS[older]:
            state = step(state)
    return state
