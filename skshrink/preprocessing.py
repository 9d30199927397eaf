"""Encode a table, as it was read from a file, as rows of floats."""

from collections.abc import Hashable, Mapping
from copy import copy
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from ._base import StreamEstimator, atomic_fit, check_number, check_option
from ._base.dataframes import ColumnArrays, get_learned_columns, split_columns
from ._base.validation import check_table
from ._encoding.categories import Categories
from ._encoding.columns import KINDS
from ._encoding.table import Encoding

__all__ = ["TableEncoder"]


class _Encoded(NamedTuple):
    rows: np.ndarray


class TableEncoder(TransformerMixin, StreamEstimator):
    """Encode a pandas, polars or pyarrow table as floats of a fixed width.

    Every column is encoded so that its values stay distinct, or is dropped by
    `column_kinds`, or raises an error that names the column and a value. Numbers and
    booleans pass through, durations and clock times become seconds, a date becomes four
    numbers, and categories become indicators. A value is parsed whatever its dtype, so
    ``7``, ``7.0`` and ``"7"`` are the same.

    `fit` sets the width. A category that has no indicator is hashed to spare outputs,
    so no output changes for a value that has been learned.

    Read more in the :doc:`user guide </guide/tables>`.

    Parameters
    ----------
    column_kinds : dict, default=None
        From a column's name, or its index in an array, to "number", "date",
        "unclipped_date", "category" or "drop". The other columns' kinds are inferred.
        A "date" after the last one learned is moved back into the learned range, so
        that it is no outlier; an "unclipped_date" is not.
    max_categories : int, default=128
        Maximum number of outputs for one column of categories, and of the spare
        outputs that the columns share.

    Attributes
    ----------
    kinds_ : dict of str to str
        The kind of each column, or "empty" if it has had no value.
    categories_ : dict of str to list
        For each column of categories, those with an indicator, and then up to 10,000
        others that were learned.
    n_features_in_ : int
        Number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the columns, if they are all strings.

    Examples
    --------
    >>> import pandas as pd
    >>> from skshrink.preprocessing import TableEncoder
    >>> table = pd.DataFrame(
    ...     {"id": [1, 2], "age": ["31", None], "town": ["Oslo", "Lima"]}
    ... )
    >>> encoder = TableEncoder(column_kinds={"id": "drop"}).fit(table)
    >>> encoder.get_feature_names_out()[:4].tolist()
    ['age', 'town_Lima', 'town_Oslo', 'spare0']
    >>> encoder.transform(table)[:, :4]
    array([[31.,  0.,  1.,  0.],
           [nan,  1.,  0.,  0.]])
    """

    _allows_nan = True
    _state: Encoding

    def __init__(
        self,
        *,
        column_kinds: Mapping[Hashable, str] | None = None,
        max_categories: int = 128,
    ) -> None:
        self.column_kinds = column_kinds
        self.max_categories = max_categories

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Start afresh, and choose the outputs of each column.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            Rows as they were read.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted encoder.
        """
        self._learn(X, reset=True)
        return self

    @atomic_fit
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn new categories, dates and late columns; the first call is `fit`.

        The parameters are those of :meth:`fit`.
        """
        self._learn(X, reset=not self.__sklearn_is_fitted__())
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Encode rows, without learning from them.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            Rows as they were read.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            Floats, with NaN for a missing number or date, and zeros for a missing
            category.
        """
        if isinstance(X, _Encoded):
            return X.rows
        self._check_fitted()
        return self._state.encode(self._read_columns(X), learn=False)[1]

    @atomic_fit
    def fit_transform(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Do :meth:`fit` and :meth:`transform`, reading the table once."""
        return self._learn(X, reset=True)

    @atomic_fit
    def partial_fit_transform(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Do :meth:`partial_fit` and :meth:`transform`, reading the table once."""
        rows = self._learn(X, reset=not self.__sklearn_is_fitted__())
        # set_output wraps transform alone, and a frame takes its index from X.
        return rows if self.transform(_Encoded(rows)) is rows else self.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a unique name for each output.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the columns, which must match those that were learned.

        Returns
        -------
        ndarray of shape (n_features_out,)
            Names of the outputs.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self._state.get_output_names(names), dtype=object)

    @property
    def kinds_(self) -> dict[str, str]:
        columns = zip(self._state.layout.names, self._state.columns)
        return {name: column.kind for name, column in columns}

    @property
    def categories_(self) -> dict[str, list[Any]]:
        contents = (getattr(c, "content", c) for c in self._state.columns)
        return {
            name: [*content.values, *content.late_values]
            for name, content in zip(self._state.layout.names, contents)
            if isinstance(content, Categories)
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.string = True
        return tags

    def _learn(self, X: Any, *, reset: bool) -> np.ndarray:
        if reset:
            check_number(self.max_categories, "max_categories", Integral, min_val=1)
            X = check_table(self, X, reset=True)
            learned = get_learned_columns(self)
            names = [*map(str, learned or map("x{}".format, range(X.shape[1])))]
            kinds = self._get_kinds_by_index(learned or range(len(names)), names)
            dropped = [index for index, kind in kinds.items() if kind == "drop"]
            table = split_columns(X, names, skipped=dropped)
            params = {name: copy(value) for name, value in self.get_params().items()}
            self._state = Encoding.from_table(table, names, kinds, params)
        else:
            self._check_unchanged(self._state.layout.params)
            table = self._read_columns(X)
        self._state, rows = self._state.encode(table, learn=True)
        return rows

    def _read_columns(self, X: Any) -> ColumnArrays:
        layout = self._state.layout
        return split_columns(
            check_table(self, X, reset=False),
            layout.names,
            expect_numbers=layout.has_only_numbers,
            skipped=layout.dropped,
        )

    def _get_kinds_by_index(self, labels: Any, names: list[str]) -> dict[int, str]:
        """Validate `column_kinds`, whose keys are among `labels` or `names`."""
        if not isinstance(self.column_kinds, Mapping | None):
            raise TypeError(
                f"column_kinds must be a dict or None; got {self.column_kinds!r}."
            )
        kinds: dict[int, str] = {}
        for key, kind in (self.column_kinds or {}).items():
            check_option(kind, f"column_kinds[{key!r}]", KINDS)
            indices = [i for i, pair in enumerate(zip(labels, names)) if key in pair]
            if not indices:
                raise ValueError(
                    f"column_kinds has the key {key!r}, which is not among the columns "
                    f"of X: {list(labels)!r:.200}."
                )
            kinds |= dict.fromkeys(indices, kind)
        if list(kinds.values()).count("drop") == len(names):
            raise ValueError("column_kinds drops every column of X.")
        return kinds
