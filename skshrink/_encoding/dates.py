"""The encoding of a column of dates."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, Self

import numpy as np

from .._base.dataframes import ColumnArrays, to_list
from .._base.record import Record
from .unparsable import parse_values

_PARTS = ("days", "day_of_year", "weekday", "hour")
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY, _HOUR = 86_400e6, 3600e6  # in microseconds
_EPOCH_WEEKDAY = 3
# In days. Keeps clipped dates distinct, and is too small to affect a model.
_CLIPPED_SCALE = 1e-3


@dataclass(frozen=True, eq=False)
class Dates(Record, saved_as="DateColumn"):
    """Days since 1970, and the local day of the year, weekday and hour.

    `first_day` and `last_day` are the learned range. If `is_clipped`, a later date is
    moved back into it: a model of a stream has no rows there, so would treat every
    such row as an outlier. Learning extends the range first, and so is never clipped.
    """

    is_clipped: bool = True
    is_local: bool = True  # False in encoders of format 2, which converted to UTC
    first_day: float = field(default=math.inf, compare=False)
    last_day: float = field(default=-math.inf, compare=False)

    width = len(_PARTS)

    @property
    def kind(self) -> str:
        return "unclipped_date" if self.is_local and not self.is_clipped else "date"

    def get_names(self, name: str) -> list[str]:
        return [f"{name}_{part}" for part in _PARTS]

    def parse(self, table: ColumnArrays, index: int) -> Any:
        """Return UTC days and local microseconds since 1970, and the row indices."""
        values, row_indices = table.values[index], table.indices.get(index)
        if values.dtype.kind == "M":
            utc = local = _to_microseconds(values)
            if index in table.local_times:
                local = _to_microseconds(table.local_times[index])
        else:
            listed = to_list(values)
            # Only text is deduplicated: times in different zones may compare equal.
            if (
                row_indices is None
                and len(listed) > 1
                and {*map(type, listed)} == {str}
            ):
                index_by_text = dict(zip(dict.fromkeys(listed), count()))
                row_indices = np.array(list(map(index_by_text.get, listed)))
                listed = list(index_by_text)
            dates = parse_values(listed, datetime, "a date")
            utc = local = np.array(list(map(_count_microseconds, dates)))
            if any(map(datetime.utcoffset, filter(None, dates))):
                offsets = [date and date.utcoffset() for date in dates]
                local = utc + [o / _MICROSECOND if o else 0 for o in offsets]
        return utc / _DAY, local if self.is_local else utc, row_indices

    def learn(self, parsed: Any) -> Self:
        first = np.fmin.reduce(parsed[0], initial=math.inf)
        return self._extend(first, np.fmax.reduce(parsed[0], initial=-math.inf))

    def merge(self, other: Self) -> Self:
        return self._extend(other.first_day, other.last_day)

    def write(self, parsed: Any, out: np.ndarray, spare: np.ndarray) -> None:
        days, local, row_indices = parsed
        local_days, time_of_day = np.divmod(local, _DAY)
        weekday = (local_days + _EPOCH_WEEKDAY) % 7
        span = self.last_day - self.first_day
        if span >= 0 and np.count_nonzero(days > self.last_day):
            # Whole weeks or days preserve the relation to the weekday and the hour.
            period = 7 if span >= 7 else 1
            excess: np.ndarray = days - max(self.last_day, self.first_day + period)
            n_periods: np.ndarray = np.ceil(np.fmax(excess, 0) / period)
            days = days - period * n_periods + _CLIPPED_SCALE * np.log1p(n_periods)
            if span < 365:
                local_days = local_days - period * n_periods
        new_year = local_days.astype("M8[D]").astype("M8[Y]").astype("M8[D]")
        day_of_year: np.ndarray = local_days - new_year.view(np.int64)
        parts = days, day_of_year + 1, weekday, time_of_day / _HOUR
        for index, part in enumerate(parts[: out.shape[1]]):
            out[:, index] = part if row_indices is None else part[row_indices]

    def _extend(self, first: float, last: float) -> Self:
        if not self.is_clipped or (first >= self.first_day and last <= self.last_day):
            return self
        bounds = float(min(first, self.first_day)), float(max(last, self.last_day))
        return type(self)(True, self.is_local, *bounds)


def _to_microseconds(times: np.ndarray) -> np.ndarray:
    elapsed: np.ndarray = times.astype("M8[us]") - np.datetime64(0, "us")
    return elapsed / np.timedelta64(1, "us")


def _count_microseconds(date: datetime | None) -> float:
    if date is None:
        return math.nan
    return (date - (_UTC_EPOCH if date.tzinfo else _EPOCH)) / _MICROSECOND
