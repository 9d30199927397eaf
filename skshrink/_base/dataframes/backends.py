"""Identify the library of a container, and the dtypes of its columns."""

from typing import Any, NamedTuple

import narwhals as nw
from narwhals import dependencies

PANDAS = nw.Implementation.PANDAS
POLARS = nw.Implementation.POLARS
PYARROW = nw.Implementation.PYARROW


class ContainerType(NamedTuple):
    """The properties of an input's Python type; `backend` is None for array-likes."""

    backend: nw.Implementation | None = None
    is_frame: bool = False
    is_native: bool = True


class DtypeTraits(NamedTuple):
    """The properties of a native dtype; `is_supported` means NumPy can hold it."""

    is_float: bool
    is_string: bool
    is_datetime: bool
    is_categorical: bool
    is_supported: bool


_DTYPE_TRAITS: dict[type | int, DtypeTraits] = {}
_CONTAINER_TYPES: dict[type, ContainerType] = {}
_NATIVE_TYPES = [
    (dependencies.is_pandas_like_dataframe, ContainerType(PANDAS, is_frame=True)),
    (dependencies.is_pandas_like_series, ContainerType(PANDAS)),
    (dependencies.is_polars_dataframe, ContainerType(POLARS, is_frame=True)),
    (dependencies.is_polars_series, ContainerType(POLARS)),
    (dependencies.is_pyarrow_table, ContainerType(PYARROW, is_frame=True)),
    (dependencies.is_pyarrow_chunked_array, ContainerType(PYARROW)),
]


def to_native(data: Any, name: str = "X") -> tuple[Any, ContainerType]:
    """Return `data` as a native container of narwhals, and that container's type.

    narwhals objects are unwrapped, a ``RecordBatch`` becomes a ``Table`` and an
    ``Array`` a ``ChunkedArray``. Array-likes are returned unchanged. A lazy frame
    raises a ``TypeError`` that refers to `data` as `name`.
    """
    container = _CONTAINER_TYPES.get(type(data))
    if container is None:
        container = _CONTAINER_TYPES[type(data)] = _identify_container(data, name)
    if container.is_native:
        return data, container
    if container.backend is not PYARROW:
        return to_native(data.to_native(), name)
    arrow = dependencies.get_pyarrow()
    if container.is_frame:
        return to_native(arrow.Table.from_batches([data]), name)
    return to_native(arrow.chunked_array([data]), name)


def _identify_container(data: Any, name: str) -> ContainerType:
    if isinstance(data, nw.DataFrame | nw.Series):
        return ContainerType(is_native=False)
    if dependencies.is_into_lazyframe(data):
        library = type(data).__module__.partition(".")[0]
        remedy = "Collect it first, with its collect method."
        if library == "dask":
            remedy = (
                "Collect it first with compute, learn with skshrink.distributed."
                "fit_dask, or predict with X.map_partitions(model.predict, "
                "meta=model.classes_[:0])."
            )
        raise TypeError(
            f"{name} is a lazy frame ({library}.{type(data).__name__}), and must be in "
            f"memory. {remedy}"
        )
    arrow = dependencies.get_pyarrow()
    if arrow and isinstance(data, arrow.RecordBatch | arrow.Array):
        is_frame = isinstance(data, arrow.RecordBatch)
        return ContainerType(PYARROW, is_frame, is_native=False)
    matches = (container for is_match, container in _NATIVE_TYPES if is_match(data))
    return next(matches, ContainerType())


def get_columns(frame: Any, backend: nw.Implementation | None) -> list[Any]:
    """Return the columns of a native frame as native series, by position."""
    if backend is PANDAS:
        return [column for _, column in frame.items()]
    return frame.columns if backend is PYARROW else frame.get_columns()


def get_native_dtypes(frame: Any, backend: nw.Implementation | None) -> list[Any]:
    return frame.schema.types if backend is PYARROW else list(frame.dtypes)


def get_dtype_traits(native_dtype: Any, backend: Any) -> DtypeTraits:
    """Classify a dtype of `backend`, ignoring parameters such as its categories."""
    if backend is PANDAS and hasattr(native_dtype, "pyarrow_dtype"):
        native_dtype, backend = native_dtype.pyarrow_dtype, PYARROW
    # Hashing the dtype itself takes longer than converting a short column.
    key = native_dtype.id if backend is PYARROW else type(native_dtype)
    if (traits := _DTYPE_TRAITS.get(key)) is None:
        traits = _DTYPE_TRAITS[key] = _identify_dtype(native_dtype, backend)
    return traits


def _identify_dtype(native_dtype: Any, backend: Any) -> DtypeTraits:
    dtype = nw.Schema.from_native({"column": native_dtype})["column"]
    if backend is PYARROW:  # some nested types and intervals are Unknown to narwhals
        types = dependencies.get_pyarrow().types
        is_encoded = types.is_run_end_encoded(native_dtype)
        is_nested = types.is_nested(native_dtype) and not is_encoded
        is_excluded = is_nested or types.is_interval(native_dtype)
    else:
        is_excluded = dtype.is_nested() or isinstance(dtype, nw.Int128 | nw.UInt128)
    return DtypeTraits(
        is_float=dtype.is_float(),
        is_string=isinstance(dtype, nw.String),
        is_datetime=isinstance(dtype, nw.Datetime),
        is_categorical=isinstance(dtype, nw.Categorical | nw.Enum),
        is_supported=not is_excluded,
    )
