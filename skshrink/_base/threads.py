"""Thread parallelism over rows, and the limit on BLAS threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from threading import Lock

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

# Finding the libraries takes milliseconds.
_get_controller = cache(ThreadpoolController)
_BLAS_LIMIT_LOCK = Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless another call is already limiting it.

    The limit is process-wide, so a second limiter would restore the first one's limit
    as the original. A reference count does not work either: threadpoolctl lets only
    the thread that set a limit restore it.
    """
    if not _BLAS_LIMIT_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _BLAS_LIMIT_LOCK.release()


def split_work(n_rows: int, block_rows: int, n_jobs: int | None) -> list[slice]:
    """Split `n_rows` into one slice per job, each of at least `block_rows` rows."""
    if n_rows < 2 * block_rows:
        return [slice(n_rows)]
    n_parts = min(effective_n_jobs(n_jobs), n_rows // block_rows)
    edges = [n_rows * part // n_parts for part in range(n_parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def run_in_threads[Result](
    function: Callable[[slice], Result], slices: list[slice]
) -> list[Result]:
    """Call `function` on each slice in its own thread, with single-threaded BLAS."""
    with limit_blas_threads():
        # A configured process backend would override prefer="threads".
        return Parallel(len(slices), require="sharedmem")(
            map(delayed(function), slices)
        )
