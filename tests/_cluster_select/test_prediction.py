"""The shortlist, and the rows that are newer than the network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink import ClusterSelectClassifier
from skshrink._mixture import Scorer
from tests._cluster_select.streams import X_TEST, Y_TEST, X, Y, learn_stream, make_split

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


WIDTHS = pytest.mark.parametrize("n_features", [12, 150])


def test_only_shortlisted_classes_are_measured(monkeypatch):
    model = learn_stream(X, Y, 500)
    model.predict(X_TEST[:1])
    measure, measurements = Scorer.measure, []

    def record_measurement(*args):
        measurements.append(measure(*args))
        return measurements[-1]

    monkeypatch.setattr(Scorer, "measure", record_measurement)
    assert model.score(X_TEST, Y_TEST) > 0.975
    n_distances = sum(np.isfinite(each.distances).sum() for each in measurements)
    assert 0 < n_distances < 0.3 * len(X_TEST) * len(model.cluster_labels_)


@WIDTHS
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_row_s_probabilities_do_not_depend_on_its_batch(n_features, method):
    rows, labels, test, _ = make_split(1500, n_features)
    model = getattr(ClusterSelectClassifier(max_iter=2, random_state=0), method)(
        rows, labels
    )
    model.partial_fit(rows[:5] + 0.1, labels[:5])
    test[::7, 2] = np.nan
    singly = np.vstack([model.predict_proba(row[None]) for row in test[:100]])
    assert_allclose(singly, model.predict_proba(test)[:100], atol=1e-3)


@WIDTHS
def test_a_new_class_is_predicted_before_the_network_has_its_output(n_features):
    rows, labels, test, test_labels = make_split(1500, n_features)
    model = learn_stream(rows[labels < 7], labels[labels < 7], 500)
    model.predict(test[:1])
    new = test[test_labels == 7][:1] * 2
    assert model.partial_fit(new, [7]).predict(new * 0.99) == [7]


@WIDTHS
def test_a_corrected_row_is_predicted_at_once(n_features):
    rows, labels, test, test_labels = make_split(1500, n_features)
    model = learn_stream(rows, labels, 500)
    errors = np.flatnonzero(model.predict(test) != test_labels)[:12]
    for index in errors:
        model.partial_fit(test[[index]], test_labels[[index]])
    assert model._stream.later.n_rows == 12
    assert model.score(test[errors] * 1.001, test_labels[errors]) > 0.7
