"""A set of class labels that grows with the stream."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from .dataframes import is_missing, is_series, normalize_text, to_array, to_list
from .record import Record

MAX_CLASSES = 10_000
# Up to this many labels, dict lookups are faster than sorting.
_MAX_LOOKUP_SIZE = 128


@dataclass(frozen=True, eq=False)
class Labels(Record, saved_as="Labels"):
    """Labels in order of arrival. A label's position is its class index."""

    by_index: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0))

    def __len__(self) -> int:
        return len(self.by_index)

    @cached_property
    def order(self) -> np.ndarray:
        """The class index of each of `classes`."""
        return np.argsort(self.by_index)

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels, sorted, in a read-only array."""
        classes = self.by_index[self.order]
        classes.flags.writeable = False
        return classes

    @cached_property
    def _index_by_label(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(to_list(self.by_index))}

    def encode(self, y: ArrayLike, name: str = "y") -> tuple[Self, np.ndarray]:
        """Return these labels extended by those in `y`, and the class indices.

        `y` and the class indices have shape (n_samples,). Errors call `y` by `name`.
        """
        if (class_indices := self._look_up_indices(y, name)) is not None:
            return self, class_indices
        labels = check_labels(y, name)
        if not len(labels):
            return self, np.empty(0, dtype=np.intp)
        label_type = _get_label_type(labels[0])
        if len(self) and label_type != (expected := _get_label_type(self.by_index[0])):
            raise ValueError(
                f"{name} holds {label_type} labels, but the earlier labels are of type "
                f"{expected}. Use one type of label."
            )
        try:
            unique, inverse = np.unique(labels, return_inverse=True)
        except TypeError:
            raise ValueError(
                f"{name} holds {label_type} labels, which cannot be sorted into "
                f"classes_. Use their names or numbers."
            ) from None
        keys = to_list(unique)
        new = unique[[key not in self._index_by_label for key in keys]]
        extended = self._append(new, name) if len(new) else self
        class_indices = np.array([extended._index_by_label[key] for key in keys])
        return extended, class_indices[inverse]

    def get_indices(self, labels: ArrayLike, name: str) -> np.ndarray:
        """Return the class index of each label; raise ``ValueError`` if unknown."""
        extended, class_indices = self.encode(labels, name)
        if unknown := to_list(extended.by_index[len(self) :]):
            raise ValueError(
                f"{name} holds {unknown[0]!r}, which is not one of classes_."
            )
        return class_indices

    def rename(self, mapping: Mapping[Any, Any]) -> tuple[Self, np.ndarray]:
        """Rename labels simultaneously; classes that get the same label are merged.

        Return the new labels, and the new index of each old class, of shape
        (n_classes,). The order is preserved, so only a merge changes indices.
        """
        if not hasattr(mapping, "items"):
            raise TypeError(
                f"mapping must be a dict from old labels to new ones; got "
                f"{type(mapping).__name__}."
            )
        mapping, names = dict(mapping.items()), to_list(self.by_index)
        for index, new in zip(
            self.get_indices(list(mapping), "mapping"), mapping.values()
        ):
            if np.ndim(new):
                raise ValueError(f"mapping must give single labels; got {new!r}.")
            names[index] = new
        renamed, indices = self.empty().encode(names, "classes_, once renamed,")
        order = np.argsort(np.unique(indices, return_index=True)[1])
        return type(self)(renamed.by_index[order]), np.argsort(order)[indices]

    def drop(self, labels: Any) -> tuple[Self, np.ndarray]:
        """Drop one label or several; the others keep their order.

        Return the new labels, and the new index of each old class (-1 if dropped), of
        shape (n_classes,).
        """
        is_many = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
        keep = np.ones(len(self), dtype=bool)
        keep[self.get_indices(list(labels) if is_many else [labels], "labels")] = False
        if not keep.any():
            raise ValueError(
                "Cannot drop every class. To start again, call fit or clone the model."
            )
        return type(self)(self.by_index[keep]), np.where(keep, keep.cumsum() - 1, -1)

    def _look_up_indices(self, y: Any, name: str) -> np.ndarray | None:
        """Return the class indices of a short `y` of known labels, otherwise None."""
        if type(y) is not list:
            if type(y) is not np.ndarray and is_series(y, name):
                y = to_array(y, name)
            is_vector = (
                type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufUO"
            )
            if not is_vector or len(y) > _MAX_LOOKUP_SIZE:
                return None
            y = y.tolist()
        if not 0 < len(y) <= _MAX_LOOKUP_SIZE:
            return None
        try:
            class_indices = [self._index_by_label[label] for label in y]
        except KeyError, TypeError:
            return None
        # True and 1 are equal as dict keys.
        expected = _get_label_type(self.by_index[0])
        is_same = all(_get_type_name(t) == expected for t in set(map(type, y)))
        return np.array(class_indices) if is_same else None

    def _append(self, new: np.ndarray, name: str) -> Self:
        if _get_label_type(new[0]) == "number" and (new % 1 != 0).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous, and a classifier needs "
                f"classes. Bin the values, or use a regressor."
            )
        if (total := len(self) + len(new)) > MAX_CLASSES:
            raise ValueError(
                f"{name} brings the number of classes to {total:,}, and the limit is "
                f"{MAX_CLASSES:,}. If it is a continuous target, bin the values or "
                f"use a regressor."
            )
        if _get_label_type(new[0]) == "text":
            _check_text_labels(self.by_index.tolist(), new.tolist(), name)
        if not len(self):
            return type(self)(new)
        combined = np.concatenate([self.by_index, new])
        if combined.dtype.kind in "fO" and _get_label_type(new[0]) == "number":
            exact = self.by_index.tolist() + new.tolist()
            if self.by_index.dtype.kind != "f" or combined.tolist() != exact:
                combined = _to_integer_array(exact)
        return type(self)(combined)


def _check_text_labels(known: list[str], new: list[str], name: str) -> None:
    """Raise for a `new` label that is blank, or that only looks like another."""
    label_by_text = {normalize_text(label): label for label in known}
    for label in new:
        if not (text := normalize_text(label)):
            raise ValueError(
                f"{name} holds the blank label {label!r}, which is a missing label. "
                f"Drop the rows that have no label, or name their class."
            )
        if (other := label_by_text.setdefault(text, label)) != label:
            raise ValueError(
                f"{name} holds {label!a}, which differs from the label {other!a} only "
                f"in whitespace or Unicode normalization. Strip the labels, and apply "
                f"unicodedata.normalize('NFKC', label)."
            )


def _get_label_type(label: Any) -> str:
    """Return the name of the group of types that are comparable with `label`."""
    return _get_type_name(label.__class__)


@cache
def _get_type_name(label_type: Any) -> str:
    for name, types in [
        ("boolean", bool | np.bool_),
        ("timedelta64", np.timedelta64),  # registered as an integer by NumPy
        ("number", Real),
        ("text", str),
    ]:
        if issubclass(label_type, types):
            return name
    return label_type.__name__


def _to_integer_array(values: Iterable[Any]) -> np.ndarray:
    """Store integers exactly; NumPy promotes int64 with uint64 to float64."""
    integers = [int(value) for value in values]
    for dtype in (np.int64, np.uint64):
        if (
            np.iinfo(dtype).min <= min(integers)
            and max(integers) <= np.iinfo(dtype).max
        ):
            return np.array(integers, dtype=dtype)
    return np.array(integers, dtype=object)


def _to_number_array(values: list[Any]) -> np.ndarray:
    """Return numbers as an array, in which no integer has been rounded."""
    numbers = np.array(values)
    if numbers.dtype.kind == "f" and (numbers == np.round(numbers)).all():
        integers = [value for value in values if isinstance(value, Integral)]
        rounded = any(float(value) != int(value) for value in integers)
        if (rounded or len(integers) == len(values)) and np.isfinite(numbers).all():
            return _to_integer_array(values)
    return numbers


def check_labels(y: ArrayLike, name: str = "y") -> np.ndarray:
    """Return `y` with shape (n_samples,); raise for missing labels or mixed types."""
    if np.ma.is_masked(y):
        raise ValueError(f"{name} has missing labels: some of them are masked.")
    # NumPy would convert a list of strings and numbers, or NaN, to strings.
    labels = to_array(y, name, object if isinstance(y, list | tuple) else None)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "OT":
        label_types = sorted(set(map(_get_type_name, set(map(type, labels)))))
        if label_types != ["text"] and any(mask := list(map(is_missing, labels))):
            raise _make_missing_label_error(labels, mask.index(True), name)
        if len(label_types) > 1:
            raise ValueError(
                f"{name} mixes types: it holds {' and '.join(label_types)}. Use one "
                f"type of label."
            )
        if label_types in (["boolean"], ["number"], ["datetime64"], ["timedelta64"]):
            labels = _to_number_array(labels.tolist())
    if labels.dtype.kind in "fcMm" and not np.isfinite(labels).all():
        if (is_nan := np.isnan(labels)).any():
            raise _make_missing_label_error(labels, int(is_nan.argmax()), name)
        raise ValueError(f"{name} contains infinity.")
    return labels


def _make_missing_label_error(labels: np.ndarray, index: int, name: str) -> ValueError:
    return ValueError(
        f"{name} contains NaN or another missing label: {labels[index]} at index "
        f"{index}, as from a blank field. Drop the rows that have no label."
    )
