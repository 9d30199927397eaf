"""A call above a size limit raises before allocating, and names the remedy."""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector

from skshrink import OnlineDiscriminantAnalysis, StreamPipeline, TableEncoder
from tests.common.subjects import accepts_sparse, every_classifier, parametrize_subjects

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_AS")
resource = pytest.importorskip("resource")


@contextmanager
def limit_memory(megabytes):
    """Let this process's address space grow by no more than `megabytes`."""
    in_use = (
        int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    )
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + megabytes * 2**20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def needs_full_covariance(model):
    if is_classifier(model):
        return isinstance(model, OnlineDiscriminantAnalysis)
    return not (isinstance(model, TableEncoder) or getattr(model, "max_rank", None))


@parametrize_subjects(needs_full_covariance)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_full_covariance_of_200_000_features(model, method):
    X = np.eye(4, 200_000)
    remedy = "project" if is_outlier_detector(model) else "max_rank"
    with limit_memory(300), pytest.raises(ValueError, match=remedy):
        getattr(model, method)(X, [0, 1, 0, 1])


def hashes_sparse_rows(model):
    return (
        is_classifier(model)
        and hasattr(model, "rename_classes")
        and not isinstance(model, StreamPipeline)
    )


@parametrize_subjects(
    lambda model: accepts_sparse(model) and not hashes_sparse_rows(model)
)
def test_a_billion_sparse_features(model):
    X = sparse.csr_array(([1.0] * 4, range(4), range(5)), shape=(4, 10**9))
    with limit_memory(300), pytest.raises(ValueError, match="limit is"):
        model.partial_fit(X, [0, 1, 0, 1])


@parametrize_subjects(hashes_sparse_rows)
def test_a_billion_sparse_features_are_hashed(model):
    X = sparse.csr_array(([1.0] * 4, [0, 10**8] * 2, range(5)), shape=(4, 10**9))
    with limit_memory(600):
        assert model.partial_fit(X, [0, 1, 0, 1]).predict(X).shape == (4,)


@every_classifier
@pytest.mark.parametrize("fraction", [0, 0.5])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_continuous_target_interpreted_as_100_000_classes(model, fraction, method):
    X, y = np.eye(100_000, 4), np.arange(100_000) + fraction
    with limit_memory(300), pytest.raises(ValueError, match="regressor"):
        getattr(model, method)(X, y)
