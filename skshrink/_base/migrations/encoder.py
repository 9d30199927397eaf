"""Older formats of `TableEncoder`, which keeps the output that it gave."""

from itertools import combinations, count, islice

import numpy as np

from ..record import KIND
from .plain import Plain, make_record, map_records

_FORMAT_2_MAX_VALUES = 1000
_FIXED_WIDTHS = {"NumberColumn": 1, "DateColumn": 4}


def from_format_2(state: Plain) -> Plain:
    state = map_records(state, "TableEncoding", _add_layout)
    state = map_records(state, "CategoryColumn", _convert_categories)
    return map_records(
        state, "DateColumn", lambda old: old | {"is_clipped": False, "is_local": False}
    )


def _add_layout(old: Plain) -> Plain:
    columns = old["columns"]
    layout = make_record(
        "TableLayout",
        names=old["names"],
        widths=tuple(_FIXED_WIDTHS.get(c[KIND]) or c["width"] for c in columns),
        is_number=tuple(column[KIND] == "NumberColumn" for column in columns),
        dropped=(),
        n_spare=0,
        params={"column_kinds": None, "max_categories": 128},
    )
    return make_record("TableEncoding", layout=layout, columns=columns)


def _convert_categories(old: Plain) -> Plain:
    """Store the output of each value: one column, then two, then three."""
    values, width, n_named = old["values"], old["width"], old["n_named"]
    patterns = [[column] for column in range(width)]
    for size in (2, 3) if len(values) > width else ():
        groups = sorted(combinations(range(width), size), key=lambda c: c[::-1])
        patterns += [[-1 - column for column in group] for group in groups]
    scaled = ((scale, columns) for scale in count(1) for columns in patterns)
    codes = np.zeros((len(values) + 1, width))
    for code, (scale, columns) in zip(codes, islice(scaled, len(values))):
        code[columns] = scale
    return make_record(
        "CategoryColumn",
        values=values[:n_named],
        n_spare=width - n_named,
        is_exact=False,
        # Neither learned more values, and those that they met must stay zeros.
        is_identifier=old["is_id_like"] or len(values) == _FORMAT_2_MAX_VALUES,
        saved_codes=codes,
        late_values=values[n_named:],
    )
