"""Batch validation and prediction, for every classifier."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from .dataframes import to_list
from .estimator import StreamEstimator
from .hashing import HASHED_WIDTH, hash_features, needs_hashing
from .labels import Labels, check_labels
from .validation import Rows, check_rows, check_weights, get_float_dtype

_PREDICT_BLOCK_ROWS = 2048
# High-dimensional sparse rows are densified one block at a time.
_PREDICT_BLOCK_VALUES = 2**22


def log_softmax(scores: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Normalize each row; SciPy's checks take longer than scoring one row does."""
    scores = (scores - scores.max(axis=1, keepdims=True)).astype(dtype, copy=False)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def compute_accuracy(
    y: ArrayLike, predicted: np.ndarray, sample_weight: ArrayLike | None
) -> float:
    """Run ``accuracy_score``, which would read a pyarrow null as another category."""
    weights = check_weights(sample_weight, len(predicted), reset=False)
    return float(accuracy_score(check_labels(y), predicted, sample_weight=weights))


def _sort_columns(scores: np.ndarray, labels: Labels) -> np.ndarray:
    """Reorder columns from class index to `classes_`; absent ones get -inf."""
    if n_absent := len(labels) - scores.shape[1]:
        scores = np.pad(scores, [(0, 0), (0, n_absent)], constant_values=-np.inf)
    return scores.take(labels.order, axis=1)


class StreamClassifier(ClassifierMixin, StreamEstimator):
    """Base of the classifiers, which implement `_compute_logits` on class indices."""

    _learned: ClassVar[tuple[str, ...]] = ("_state", "_labels", "_hashed_width")
    #: Whether to hash the features if the first batch is sparse and high-dimensional.
    _hashes_sparse_rows: ClassVar[bool] = False
    _hashed_width: int | None = None
    _labels: Labels

    @property
    def classes_(self) -> np.ndarray:
        """The labels seen or declared so far, sorted."""
        return self._labels.classes

    def _check_batch(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: ArrayLike | None = None,
    ) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Validate a batch, add its labels, and return rows, class indices, weights."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                f"None."
            )
        is_first_batch = not self.__sklearn_is_fitted__()
        rows = check_rows(self, X, reset=is_first_batch)
        if is_first_batch and self._hashes_sparse_rows and needs_hashing(rows):
            self._hashed_width = HASHED_WIDTH
        rows = self._hash_if_needed(rows)
        labels, class_indices = (
            Labels.empty() if is_first_batch else self._labels
        ).encode(y)
        if len(class_indices) != rows.shape[0]:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {rows.shape[0]} rows "
                f"and {len(class_indices)} labels."
            )
        weights = check_weights(sample_weight, len(class_indices), reset=is_first_batch)
        if classes is not None:
            labels, _ = labels.encode(classes, "classes")
        self._labels = labels
        return (
            rows,
            class_indices,
            np.ones(len(class_indices)) if weights is None else weights,
        )

    def _check_class_weight_keys(self) -> None:
        """After `fit`, raise for a misspelled key, by the rule of scikit-learn."""
        weights, labels = getattr(self, "class_weight", None), to_list(self.classes_)
        if isinstance(weights, Mapping):
            unknown = [key for key in weights if key not in labels]
            if unknown and not all(label in weights for label in labels):
                raise ValueError(
                    f"class_weight has the key {unknown[0]!r}, which is not among the "
                    f"classes {labels!r:.200}. Correct it, or give every class a "
                    f"weight if that label comes later."
                )

    def _rename_labels(self, mapping: Mapping[Any, Any]) -> np.ndarray:
        """Rename labels, in `class_weight` too; return each class's new index."""
        old_labels = to_list(self._labels.by_index)
        self._labels, new_indices = self._labels.rename(mapping)
        if isinstance(weights := getattr(self, "class_weight", None), Mapping):
            renamed = {k: w for k, w in weights.items() if k not in old_labels}
            weight_by_label: dict[Any, Any] = {}
            for old, new in zip(
                old_labels, to_list(self._labels.by_index[new_indices])
            ):
                weight = weights.get(old, 1)
                if weight_by_label.setdefault(new, weight) != weight:
                    raise ValueError(
                        f"mapping merges classes into {new!r} that have different "
                        f"weights in class_weight={weights!r}. Make them equal first."
                    )
                if old in weights:
                    renamed[new] = weight
            self.class_weight = renamed
        return new_indices

    def _hash_if_needed(self, rows: Rows) -> Rows:
        return (
            hash_features(rows, self._hashed_width).astype(np.float32)
            if self._hashed_width
            else rows
        )

    def _validate_for_prediction(self, X: ArrayLike) -> Rows:
        self._check_fitted()
        return self._hash_if_needed(check_rows(self, X, reset=False))

    def _compute_logits(self, block: Rows) -> np.ndarray:
        """Return unnormalized log-probabilities, with a column for each class index.

        Trailing columns may be omitted, for classes that have no rows yet.
        """
        raise NotImplementedError

    def _compute_block_log_proba(self, block: Rows, **per_row: Any) -> np.ndarray:
        return log_softmax(
            self._compute_logits(block, **per_row), get_float_dtype(block)
        )

    def _compute_log_proba(self, X: ArrayLike, **per_row: Any) -> np.ndarray:
        return self._score_in_blocks(self._compute_block_log_proba, X, **per_row)

    def _score_in_blocks(
        self, score: Callable[..., np.ndarray], X: ArrayLike, **per_row: Any
    ) -> np.ndarray:
        """Score `X` in blocks, each with its slice of the arrays in `per_row`."""
        rows, labels = self._validate_for_prediction(X), self._labels
        (n_rows, n_features), n_labels = rows.shape, len(labels)
        block_size = min(
            _PREDICT_BLOCK_ROWS, _PREDICT_BLOCK_VALUES // max(n_features, n_labels) + 1
        )
        if 0 < n_rows <= block_size:
            return _sort_columns(score(rows, **per_row), labels).astype(
                get_float_dtype(rows), copy=False
            )
        result = np.empty((n_rows, n_labels), dtype=get_float_dtype(rows))
        for start in range(0, n_rows, block_size):
            block = slice(start, start + block_size)
            params = {name: values[block] for name, values in per_row.items()}
            result[block] = _sort_columns(score(rows[block], **params), labels)
        return result

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Estimate the logarithm of each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log-probabilities, in the order of `classes_`.
        """
        return self._compute_log_proba(X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Estimate each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.
        """
        return np.exp(self._compute_log_proba(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best_indices = self._score_in_blocks(self._compute_logits, X).argmax(axis=1)
        return self.classes_[best_indices]

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.
        y : array-like of shape (n_samples,)
            True labels, none of them missing.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        float
            Weighted fraction of the rows predicted correctly.
        """
        return compute_accuracy(y, self.predict(X), sample_weight)
