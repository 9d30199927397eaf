"""Which moments the parameters call for, and whether they fit in memory."""

from typing import Any

from .._base import Rows, check_size
from .._base.hashing import HASHED_WIDTH, needs_hashing
from .._covariance.params import CovarianceParams
from .._stats import ColumnMoments, Moments, Sketch, SufficientStatistics
from .._stats.class_moments import PerClassMoments, PooledMoments
from .._stats.rules import needs_fourth_moment
from .statistics import ClassStatistics
from .stream import ClassStream

_LOW_RANK = (
    "covariance_estimator=OnlineShrinkageCovariance(shrinkage='oas', max_rank=100)"
)


def is_hashed(rows: Rows, params: CovarianceParams) -> bool:
    """Test whether a stream that starts with `rows` has its features hashed."""
    return needs_hashing(rows) and params.max_rank is None


def make_empty_stream(
    n_features: int,
    params: CovarianceParams,
    pooling: float,
    halflife: float | None,
    *,
    hashed: bool,
) -> ClassStream:
    p = HASHED_WIDTH if hashed else n_features
    fourth = needs_fourth_moment(params.rule)
    empty_accumulator: SufficientStatistics
    if params.max_rank is not None:
        rank = min(int(params.max_rank), p)
        description = f"covariance_estimator__max_rank={rank} with {p:,} features"
        check_size(8 * 4 * rank * p, description, "Lower it.")
        empty_accumulator = Sketch.empty(p, rank)
    else:
        by_column = fourth and params.target == "diagonal"
        description = f"A full covariance of {p:,} features"
        check_size(
            8 * p * p * (3 if by_column else 1), description, f"Pass {_LOW_RANK}."
        )
        empty_accumulator = ColumnMoments.empty(p) if by_column else Moments.empty(p)
    moments = (
        PooledMoments.empty(empty_accumulator)
        if pooling == 1 and not fourth
        else PerClassMoments(empty_accumulator)
    )
    return ClassStream.empty(ClassStatistics.empty(moments, hashed=hashed), halflife)


def check_class_count(stream: ClassStream, n_classes: int) -> None:
    """Raise `ValueError` if `n_classes` would exceed the size limit."""
    p, n_vectors, empty_accumulator = stream.n_features, 3, stream.empty_accumulator
    if isinstance(stream.summed.complete, PerClassMoments):
        n_matrices = 3 if isinstance(empty_accumulator, ColumnMoments) else 1
        n_vectors += n_matrices * (
            empty_accumulator.max_rank if isinstance(empty_accumulator, Sketch) else p
        )
    check_size(
        8 * n_classes * n_vectors * p,
        f"{n_classes:,} classes of {p:,} features",
        f"Use pooling=1 with the default rule, or pass {_LOW_RANK}.",
    )


def _get_layout(stream: ClassStream) -> dict[str, Any]:
    empty_accumulator = stream.empty_accumulator
    return {
        "pooled": isinstance(stream.summed.complete, PooledMoments),
        "max_rank": empty_accumulator.max_rank
        if isinstance(empty_accumulator, Sketch)
        else None,
        "column_moments": isinstance(empty_accumulator, ColumnMoments),
        "halflife": stream.halflife,
    }


def check_same_layout(stream: ClassStream, other: ClassStream) -> None:
    """Raise `ValueError` if the two streams keep different moments."""
    if _get_layout(stream) != _get_layout(other):
        raise ValueError(
            "Cannot merge estimators that keep different moments. Give both the same "
            "pooling, halflife and covariance_estimator."
        )
    if stream.summed.is_hashed != other.summed.is_hashed:
        raise ValueError(
            "Cannot merge an estimator that hashed its wide sparse rows with one that "
            "did not. Start both on sparse rows."
        )


def check_layout(
    stream: ClassStream,
    params: CovarianceParams,
    pooling: float,
    halflife: float | None,
) -> None:
    """Raise `ValueError` if a changed parameter needs moments that were not kept."""
    kept, fourth = _get_layout(stream), needs_fourth_moment(params.rule)
    rank = params.max_rank and min(params.max_rank, stream.n_features)
    is_unsupported = {
        "pooling": kept["pooled"] and pooling != 1,
        "halflife": halflife != kept["halflife"],
        "covariance_estimator__shrinkage": kept["pooled"] and fourth,
        "covariance_estimator__max_rank": rank != kept["max_rank"],
        "covariance_estimator__shrinkage or covariance_estimator__target": (
            fourth and (params.target == "diagonal") != kept["column_moments"]
        ),
    }
    if name := next(filter(is_unsupported.__getitem__, is_unsupported), None):
        raise ValueError(
            f"{name} was changed after learning began, to a value that needs more "
            f"than was kept. Set it back to continue, or call fit to start again."
        )
