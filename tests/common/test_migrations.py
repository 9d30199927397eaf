"""Models saved by every released format load with all their state."""

import inspect
import json
import lzma
import pickle
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

from skshrink import ClusterSelectClassifier, PCPClassifier, StreamPipeline
from skshrink._base import Labels, record
from skshrink._base.migrations import FORMAT_VERSION
from tests.common.histories import HISTORIES, compute_expected_outputs, fit_stream
from tests.common.subjects import (
    SUBJECTS,
    X_TEST,
    Y_TEST,
    compute_outputs,
    compute_reference_outputs,
    fit_batches,
)
from tests.common.write_fixtures import (
    FIXTURE_DIRECTORY,
    REMAINING_BATCHES,
    UNSUPERVISED_MODELS,
    fit_first_sensor_rows,
    format_record_fields,
    make_sensor_rows,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def parametrize_fixtures(pattern):
    paths = sorted(FIXTURE_DIRECTORY.glob(pattern))
    ids = [f"{path.parent.name}-{path.name.partition('.')[0]}" for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


def load_fixture(path):
    content = path.read_bytes()
    return pickle.loads(lzma.decompress(content) if path.suffix == ".xz" else content)


def get_final_step(model):
    return model[-1] if isinstance(model, StreamPipeline) else model


def has_redesigned_scoring(model, path):
    uses_clusters = isinstance(
        get_final_step(model), ClusterSelectClassifier | PCPClassifier
    )
    return path.parent.name in ("v1", "v2") and uses_clusters


@parametrize_fixtures("*/*.pkl")
def test_a_model_saved_early_in_its_stream_resumes(path):
    model, expected = load_fixture(path)
    if has_redesigned_scoring(model, path):
        assert_array_equal(
            compute_outputs(model).argmax(axis=1), expected.argmax(axis=1)
        )
    else:
        assert_allclose(compute_outputs(model), expected, rtol=1e-3, atol=1e-3)
    fit_batches(model, batches=REMAINING_BATCHES)
    if hasattr(model, "classes_"):
        assert model.score(X_TEST, Y_TEST) > 0.9
    else:
        assert_allclose(
            compute_outputs(model), compute_reference_outputs(model), rtol=1e-8
        )


@parametrize_fixtures("*/*.xz")
def test_a_model_with_a_long_history_keeps_its_state(path):
    model, expected = load_fixture(path)
    data = HISTORIES[path.name.partition(".")[0]].data()
    actual = compute_expected_outputs(model, data)
    assert actual.keys() == expected.keys()
    # Format 1's cluster models are calibrated anew, on few rows.
    is_refitted = has_redesigned_scoring(model, path) and path.parent.name == "v1"
    tolerance = 0.015 if is_refitted else 0.005
    assert actual.pop("accuracy") >= expected["accuracy"] - tolerance
    if has_redesigned_scoring(model, path):
        del actual["proba"]
    elif path.name.startswith(("discriminant_gaps", "pipeline_table")):
        # Missing values are repaired differently since format 2.
        assert_allclose(actual.pop("proba"), expected["proba"], atol=0.2)
    if "centres" in actual and not len(model._stream.mixture.clusters):
        del actual["centres"]  # the file has only buffered rows, which cluster anew
    if "centres" in actual:  # the buffered rows may join other clusters
        distances = cdist(expected["centres"], actual["centres"])
        nearest = distances.argmin(axis=1)
        assert len(set(nearest)) == len(nearest)
        assert distances.min(axis=1).max() < 0.1 * np.sqrt(
            data.X_test.var(axis=0).sum()
        )
        assert_array_equal(
            actual.pop("cluster_labels")[nearest], expected["cluster_labels"]
        )
        del actual["centres"]
    for name, value in actual.items():
        assert_allclose(value, expected[name], rtol=1e-3, atol=1e-4, err_msg=str(name))

    fit_stream(model, data)
    assert_array_equal(model.classes_, np.unique(data.y))
    if isinstance(get_final_step(model), ClusterSelectClassifier):
        assert model.score(data.X_test, data.y_test) > expected["accuracy"] - 0.03


@parametrize_fixtures("*/*.pickle")
def test_a_model_with_missing_values_resumes(path):
    (model, expected), rows = load_fixture(path), make_sensor_rows()
    fresh = fit_first_sensor_rows(path.stem)
    if path.stem.startswith("covariance"):  # same statistics, and a new repair of them
        expected = fresh.score_samples(rows)
    assert_allclose(model.score_samples(rows), expected, rtol=1e-6)
    actual, expected = (
        each.partial_fit(rows[300:]).score_samples(rows) for each in (model, fresh)
    )
    # A detector of format 2 selected its first rows by other rules.
    is_redesigned = path.parent.name == "v2" and path.stem.startswith("outliers")
    assert_allclose(actual, expected, rtol=0.25 if is_redesigned else 1e-6)


@parametrize_fixtures("v1/*")
def test_renaming_a_record_and_adding_a_parameter_break_no_file(path, monkeypatch):
    before = load_fixture(path)[0].__getstate__()

    monkeypatch.setitem(record.RECORD_TYPES, "Labels", Labels)  # restored at teardown
    namespace = {"__module__": Labels.__module__}
    renamed = type("Renamed", (Labels,), namespace, saved_as="Labels")
    dataclass(frozen=True, eq=False)(renamed)

    Estimator = type(load_fixture(path)[0])
    keywords = Estimator.__init__.__kwdefaults__
    signature = inspect.signature(Estimator.__init__)
    extra = signature.parameters[next(iter(keywords))].replace(name="new", default=7)
    longer = signature.replace(parameters=[*signature.parameters.values(), extra])
    monkeypatch.setattr(Estimator.__init__, "__signature__", longer, raising=False)

    model, _ = load_fixture(path)
    assert model.get_params()["new"] == 7
    if hasattr(model, "_labels"):
        assert type(model._labels).__name__ == "Renamed"
    after = model.__getstate__()
    del after["new"]
    assert joblib.hash(after) == joblib.hash(before)


# Unloading the package resets its record types, and keeps its dependencies imported.
LOAD_EACH_FIXTURE = """
import json, lzma, pickle, sys

for paths in json.load(sys.stdin):
    for name in [name for name in sys.modules if name.startswith("skshrink")]:
        del sys.modules[name]
    for path in paths:
        with (lzma.open if path.endswith(".xz") else open)(path, "rb") as file:
            pickle.load(file)
        print(path)
"""


def test_every_fixture_loads_with_no_other_estimator_imported():
    paths_by_types = defaultdict(list)
    for path in sorted(FIXTURE_DIRECTORY.glob("*/*.p*")):
        model, _ = load_fixture(path)
        parts = model, *model.get_params().values()
        types = frozenset(type(part) for part in parts if hasattr(part, "get_params"))
        paths_by_types[types].append(str(path))
    groups = list(paths_by_types.values())
    process = subprocess.run(
        [sys.executable, "-c", LOAD_EACH_FIXTURE],
        input=json.dumps(groups),
        cwd=FIXTURE_DIRECTORY.parents[2],
        capture_output=True,
        text=True,
    )
    assert process.stdout.splitlines() == list(chain(*groups)), process.stderr


def test_loading_does_not_modify_the_saved_state():
    model = fit_batches(clone(SUBJECTS["pcp"]))
    state = model.__getstate__()
    before = joblib.hash(state)
    object.__new__(type(model)).__setstate__(state)
    assert joblib.hash(state) == before


def test_the_fields_of_the_records_are_those_of_the_current_format():
    """If this fails, write a migration: the contributing page says how."""
    listed = (FIXTURE_DIRECTORY / f"v{FORMAT_VERSION}" / "records.txt").read_text()
    assert format_record_fields() == listed


@pytest.mark.parametrize("name", [*SUBJECTS, *HISTORIES, *UNSUPERVISED_MODELS])
def test_the_current_format_has_a_fixture(name):
    assert list(FIXTURE_DIRECTORY.glob(f"v{FORMAT_VERSION}/{name}.*"))
