"""The process's BLAS thread count is restored after every call."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skshrink import ClusterSelectClassifier, OnlineShrinkageCovariance
from skshrink._base.threads import limit_blas_threads, run_in_threads
from tests.common.subjects import X, y


def get_thread_counts():
    pools = threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def use_two_blas_threads():
    """Set the count from a thread that ends, so that any other thread may change it."""
    if not get_thread_counts():
        pytest.skip("threadpoolctl does not control this BLAS")
    with ThreadPoolExecutor(1) as executor:
        limit = executor.submit(threadpool_limits, 2, "blas").result()
    if get_thread_counts() != {2}:
        pytest.skip("the thread count of this BLAS is not process-wide")
    yield
    with ThreadPoolExecutor(1) as executor:
        executor.submit(limit.restore_original_limits).result()


def test_overlapping_limits_in_two_threads_restore_the_thread_count():
    with ThreadPoolExecutor(1) as executor:
        other_limit = ExitStack()
        with limit_blas_threads():
            executor.submit(other_limit.enter_context, limit_blas_threads()).result()
            assert get_thread_counts() == {1}
        executor.submit(other_limit.close).result()
    assert get_thread_counts() == {2}


def test_an_error_in_a_thread_restores_the_thread_count():
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda rows: 1 / rows.start, [slice(0, 1), slice(1, 2)])
    assert get_thread_counts() == {2}


def test_concurrent_reads_and_fits_restore_the_thread_count():
    rows = np.random.default_rng(0).normal(size=(40_000, 20))
    covariance = OnlineShrinkageCovariance(n_jobs=2).fit(rows)
    with ThreadPoolExecutor(3) as executor:
        for _ in range(3):
            futures = [executor.submit(ClusterSelectClassifier().fit, X, y)]
            futures += [executor.submit(covariance.mahalanobis, rows) for _ in range(6)]
            for future in futures:
                future.result()
            assert get_thread_counts() == {2}
