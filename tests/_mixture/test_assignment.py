"""Which cluster a row joins, and which clusters merge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import cut_tree, ward

from skshrink._base.batch import LabeledBatch
from skshrink._mixture.assignment import find_nearest, group_by_ward
from skshrink._mixture.clusters import mask_missing


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_a_row_finds_the_nearest_center_of_its_own_class(rng, missing_fraction):
    X, class_indices = rng.normal(size=(50, 4)), np.sort(rng.choice([1, 4], 50))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    centers, owners = rng.normal(size=(7, 4)), np.array([1, 1, 4, 4, 4, 4, 4])
    squares = np.nansum((X[:, None] - centers) ** 2, axis=2)
    expected = np.where(class_indices[:, None] == owners, squares, np.inf).argmin(
        axis=1
    )
    assert_array_equal(
        find_nearest(
            *mask_missing(LabeledBatch(X, class_indices, np.ones(50))), centers, owners
        )[0],
        expected,
    )


@given(st.integers(1, 12), st.integers(0, 100))
def test_clusters_merge_as_ward_merges_them(n_groups, seed):
    centers = np.random.default_rng(seed).normal(size=(12, 3))
    actual = group_by_ward(centers, np.ones(12), n_groups)
    expected = cut_tree(ward(centers), n_groups).ravel()
    assert_array_equal(actual == actual[:, None], expected == expected[:, None])


def test_light_clusters_merge_before_close_heavy_ones():
    centers, weights = np.array([[0.0], [1], [10], [12]]), np.array([100.0, 100, 1, 2])
    assert_array_equal(group_by_ward(centers, weights, 3), [0, 1, 2, 2])
