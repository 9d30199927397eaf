"""A saved model resumes exactly, in this release and in later ones."""

import pickle
import re

import joblib
import pytest
import skops.io
from numpy.testing import assert_array_equal

from tests.common.subjects import (
    BATCHES,
    compute_outputs,
    compute_reference_outputs,
    every_estimator,
    fit_batches,
)
from tests.common.write_fixtures import INITIAL_BATCHES


def reload_with_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def reload_with_joblib(model, path):
    return joblib.load(*joblib.dump(model, path))


def reload_with_memory_map(model, path):
    return joblib.load(*joblib.dump(model, path), mmap_mode="r")


def reload_with_skops(model, path):
    saved = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert not [name for name in untrusted if "._" in name]
    return skops.io.loads(saved, trusted=untrusted)


@every_estimator
@pytest.mark.parametrize(
    "reload",
    [reload_with_pickle, reload_with_joblib, reload_with_memory_map, reload_with_skops],
)
def test_save_load_and_continue_equals_an_uninterrupted_run(model, reload, tmp_path):
    for start in range(0, len(BATCHES), 2):
        before = compute_outputs(fit_batches(model, batches=BATCHES[start : start + 2]))
        model = reload(model, tmp_path / str(start))
        assert_array_equal(compute_outputs(model), before)
    assert_array_equal(compute_outputs(model), compute_reference_outputs(model))


@every_estimator
def test_saved_state_names_no_private_module(model):
    saved = pickle.dumps(fit_batches(model, batches=INITIAL_BATCHES), protocol=2)
    modules = re.findall(rb"skshrink[\w.]*", saved)
    assert modules
    assert not [name for name in modules if b"._" in name]


@every_estimator
def test_a_newer_format_raises(model):
    state = fit_batches(model, batches=INITIAL_BATCHES).__getstate__()
    state["format_version"] += 1
    with pytest.raises(ValueError, match=r"format version.*Upgrade"):
        object.__new__(type(model)).__setstate__(state)
