"""Pair each chunk of a Dask collection with the labels and weights of its own rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from .dataframes import is_series, take_rows, to_array

#: Dask's tasks that append rows to a shuffle on disk, in whichever order they run.
_DISK_WRITES = "shuffle-partition-"
#: Substrings of the names of the tasks whose output is rows in a new order.
_REORDERING = ("shuffle", "hashjoin", "broadcastjoin")


class ChunkAligner:
    """The chunks of `X`, and of per-row `arguments` that match it by position."""

    def __init__(self, X: Any, **arguments: Any) -> None:
        import dask
        import dask.array as da

        self.X = X.rechunk({1: -1}) if _is_array(X) and X.numblocks[1] > 1 else X
        self.X_chunks = _get_chunks(self.X)
        self.arguments = arguments
        self.collections: dict[str, Any] = {}
        for name, values in arguments.items():
            if dask.is_dask_collection(values):
                if values.ndim:
                    self.collections[name] = values
                else:
                    arguments[name] = values.compute()
            elif is_series(values, name) or np.ndim(values):
                task_names = _get_task_names(self.X_chunks)
                if any(task.startswith(_DISK_WRITES) for task in task_names):
                    raise _make_alignment_error(name)
                # NumPy would convert a list of strings and NaN to strings.
                dtype = object if isinstance(values, list | tuple) else None
                is_masked = np.ma.is_masked(values)
                array = values if is_masked else to_array(values, name, dtype)
                self.collections[name] = da.from_array(array, chunks=-1)
        self.chunks = {n: _get_chunks(c) for n, c in self.collections.items()}

    @property
    def are_aligned(self) -> bool:
        """Whether no chunk boundary is known to differ, without computing sizes."""
        X_sizes = _get_known_sizes(self.X)
        return all(
            len(self.chunks[name]) == len(self.X_chunks)
            and (X_sizes is None or _get_known_sizes(values) in (None, X_sizes))
            for name, values in self.collections.items()
        )

    def zip_chunks(self) -> list[tuple[Any, ...]]:
        """Return a tuple of `X` and the arguments for each chunk, as they are."""
        return self._zip_with_rows(self.chunks)

    def align_chunks(self) -> list[tuple[Any, ...]]:
        """Compute unknown chunk sizes, and rechunk the arguments to those of `X`."""
        import dask

        for name, chunks in self.chunks.items():
            tasks = _get_reordering_tasks(chunks)
            if tasks and tasks != _get_reordering_tasks(self.X_chunks):
                raise _make_alignment_error(name)
        # Measure the delayed chunks: a frame may merge partitions to compute sizes.
        X_sizes, *argument_sizes = dask.compute(
            _get_sizes(self.X, self.X_chunks),
            *(_get_sizes(c, self.chunks[n]) for n, c in self.collections.items()),
        )
        aligned, n_rows = {}, sum(X_sizes)
        for (name, chunks), sizes in zip(self.chunks.items(), argument_sizes):
            if sum(sizes) != n_rows:
                raise ValueError(f"X has {n_rows} rows, but {name} has {sum(sizes)}.")
            aligned[name] = _rechunk(chunks, sizes, X_sizes)
        return self._zip_with_rows(aligned)

    def _zip_with_rows(self, chunks: dict[str, list[Any]]) -> list[tuple[Any, ...]]:
        n_chunks = len(self.X_chunks)
        columns = (chunks.get(n) or [v] * n_chunks for n, v in self.arguments.items())
        return list(zip(self.X_chunks, *columns))


def compute_in_chunk_order(result: Any) -> Any:
    """Compute a delayed result, with each shuffle on disk written in chunk order.

    An array and a series made from one shuffled frame each have a shuffle of their own.
    Only in a fixed order do the two give the same rows.
    """
    from dask.delayed import Delayed

    graph = dict(result.dask)
    writes = [
        k for k in graph if _get_task_name(k).startswith(_DISK_WRITES) and k[1] > 0
    ]
    for name, i in writes:
        graph[name, i] = (_return_second, (name, i - 1), graph[name, i])
    return (Delayed(result.key, graph) if writes else result).compute()


def _return_second(dependency: Any, value: Any) -> Any:
    """Return `value`; as a task, this makes it wait for `dependency`."""
    return value


def _make_alignment_error(name: str) -> ValueError:
    return ValueError(
        f"The rows of X cannot be matched to {name}: a shuffle or a join may order "
        f"each differently. Take both as columns of one DataFrame, or persist it."
    )


def _is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def _get_chunks(collection: Any) -> list[Any]:
    # Optimizing X and y separately reads their source twice, and may repartition one.
    chunks = collection.to_delayed(optimize_graph=False)
    return list(chunks.ravel()) if _is_array(collection) else chunks


def _get_task_name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _get_task_names(chunks: list[Any]) -> set[str]:
    return set(map(_get_task_name, chunks[0].dask))


def _get_reordering_tasks(chunks: list[Any]) -> set[str]:
    names = (n for n in _get_task_names(chunks) if not n.startswith(_DISK_WRITES))
    return {name for name in names if any(part in name for part in _REORDERING)}


def _get_known_sizes(collection: Any) -> tuple[int, ...] | None:
    is_known = _is_array(collection) and not np.isnan(collection.shape[0])
    return collection.chunks[0] if is_known else None


def _get_sizes(collection: Any, chunks: list[Any]) -> Any:
    return _get_known_sizes(collection) or [chunk.shape[0] for chunk in chunks]


def _rechunk(chunks: list[Any], sizes: Any, new_sizes: Any) -> list[Any]:
    from dask import delayed

    concatenate = np.ma.concatenate  # which keeps missing labels masked
    offsets, new_offsets = np.cumsum([0, *sizes]), np.cumsum([0, *new_sizes])
    new_chunks = []
    for start, stop in pairwise(new_offsets):
        first = np.searchsorted(offsets, start, side="right") - 1
        slices = [
            delayed(_slice_chunk)(
                chunks[i], max(start - offsets[i], 0), stop - offsets[i]
            )
            for i in range(first, np.searchsorted(offsets, stop))
            if sizes[i]
        ]
        new_chunks.append(delayed(concatenate)(slices) if slices else np.empty(0))
    return new_chunks


def _slice_chunk(values: Any, start: int, stop: int) -> np.ndarray:
    return np.asanyarray(take_rows(values, slice(start, stop)))
