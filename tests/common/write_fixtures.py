"""Save small models of each estimator, for later releases to open.

Run ``python -m tests.common.write_fixtures`` after raising the format version.
Existing files are not overwritten.
"""

import lzma
import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
from sklearn.base import clone

from skshrink import OnlineOutlierDetector, OnlineShrinkageCovariance
from skshrink._base.migrations import FORMAT_VERSION
from skshrink._base.record import RECORD_TYPES
from tests.common.histories import HISTORIES, compute_expected_outputs
from tests.common.subjects import BATCHES, SUBJECTS, compute_outputs, fit_batches

FIXTURE_DIRECTORY = Path(__file__).with_name("saved")
INITIAL_BATCHES, REMAINING_BATCHES = BATCHES[:4], BATCHES[4:]
UNSUPERVISED_MODELS = {
    "covariance_gaps": OnlineShrinkageCovariance(),
    "covariance_halflife": OnlineShrinkageCovariance(halflife=50),
    "outliers": OnlineOutlierDetector(),
    "outliers_halflife": OnlineOutlierDetector(halflife=200),
}


def make_sensor_rows():
    """Return correlated rows, with missing values and one outlier."""
    rng = np.random.RandomState(0)
    rows = rng.normal(size=(600, 4)) + rng.normal(size=(600, 1))
    rows[rng.rand(*rows.shape) < 0.1], rows[250] = np.nan, 30
    return rows


def fit_first_sensor_rows(name):
    """Fit 300 rows; with a half-life, the last 20 one by one, to be buffered."""
    model, rows = clone(UNSUPERVISED_MODELS[name]), make_sensor_rows()[:300]
    for batch in np.split(rows, range(280, 300)) if model.halflife else [rows]:
        model.partial_fit(batch)
    return model


def format_record_fields():
    """List each kind of record with its saved fields, a line each."""
    return "".join(
        f"{name}: {' '.join(field.name for field in fields(kind) if field.init)}\n"
        for name, kind in sorted(RECORD_TYPES.items())
    )


def write_fixture(name, content):
    path = FIXTURE_DIRECTORY / f"v{FORMAT_VERSION}" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(path, path.stat().st_size, "bytes")


if __name__ == "__main__":
    for name, estimator in SUBJECTS.items():
        model = fit_batches(clone(estimator), batches=INITIAL_BATCHES)
        write_fixture(
            f"{name}.pkl", pickle.dumps((model, compute_outputs(model)), protocol=4)
        )
    for name, history in HISTORIES.items():
        model = history.fit_model(data := history.data())
        content = pickle.dumps(
            (model, compute_expected_outputs(model, data)), protocol=4
        )
        write_fixture(f"{name}.pkl.xz", lzma.compress(content))
    for name in UNSUPERVISED_MODELS:
        model = fit_first_sensor_rows(name)
        content = pickle.dumps(
            (model, model.score_samples(make_sensor_rows())), protocol=4
        )
        write_fixture(f"{name}.pickle", content)
    write_fixture("records.txt", format_record_fields().encode())
