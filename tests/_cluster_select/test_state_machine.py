"""Any sequence of calls leaves a valid model, which reads and saves do not change."""

import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skshrink import (
    ClusterSelectClassifier,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


READS = {
    "predictions": lambda model, rows: (
        model.predict(rows[:1]),
        model.predict_log_proba(rows),
        model.predict_proba(rows),
    ),
    "novelty": lambda model, rows: (
        model.score_samples(rows),
        compute_typicality(model, rows),
    ),
    "clusters": lambda model, rows: (
        [cluster.covariance_ for cluster in model.clusters_[:2]],
        model.apply(rows),
        model.sample(3),
    ),
    "network": lambda model, _: (
        model.coefs_,
        model.intercepts_,
        model.network_weight_,
        model.loss_curve_,
        model.loss_,
        model.n_iter_,
    ),
    "repr": lambda model, _: repr(model),
}
PARAMS = st.fixed_dictionaries(
    {
        "max_clusters": st.sampled_from([1, 5, 40]),
        "max_held_out": st.sampled_from([0, 3, 100]),
        "metric": st.sampled_from(["mahalanobis", "euclidean"]),
        "neurons_per_cluster": st.sampled_from([2, 2, 0]),
        "halflife": st.sampled_from([None, None, None, 50]),
    }
)
SIZES = st.sampled_from([1, 2, 30, 300, 2100])


def compute_typicality(model, rows):
    if len(model._stream.scorer.mixture.validation):
        return model.typicality(rows)
    with pytest.raises(ValueError, match="max_held_out"):
        model.typicality(rows)
    return None


class Operations(RuleBasedStateMachine):
    """`twin` gets every change that `model` gets, and is read only at the end."""

    def __init__(self, gate, n_features):
        super().__init__()
        self.gate, self.n_features = gate, n_features
        self.counts, self.next_label = {}, 0

    @initialize(
        params=PARAMS,
        missing_fraction=st.sampled_from([0, 0.2]),
        size=SIZES,
        seed=st.integers(0, 9),
    )
    def create_models(self, params, missing_fraction, size, seed):
        self.model = ClusterSelectClassifier(
            gate=self.gate,
            hidden_layer_sizes=(8,),
            batch_size=1000,
            max_iter=2,
            random_state=seed,
            **params,
        )
        self.twin, self.rng = clone(self.model), np.random.default_rng(seed)
        self.missing_fraction = missing_fraction
        self.test_rows = self.draw_rows(np.arange(6))
        self.partial_fit(size, 2)

    def draw_rows(self, labels):
        rows = self.rng.normal(size=(len(labels), self.n_features))
        rows += 3 * np.sin(np.outer(labels, np.arange(1, self.n_features + 1)))
        rows[self.rng.random(rows.shape) < self.missing_fraction] = np.nan
        return rows

    def draw_batch(self, size, n_new):
        """Draw from the latest classes and `n_new` new ones, and count the labels."""
        n_new = n_new if self.counts else max(n_new, 1)
        pool = [
            *list(self.counts)[-3:],
            *range(self.next_label, self.next_label + n_new),
        ]
        labels = self.rng.choice(pool, size)
        self.next_label += n_new
        for label in labels.tolist():
            self.counts[label] = self.counts.get(label, 0) + 1
        return self.draw_rows(labels), labels

    def call_both(self, method, *args):
        for model in self.model, self.twin:
            getattr(model, method)(*args)

    @rule(size=SIZES, n_new=st.sampled_from([0, 1, 9]))
    def partial_fit(self, size, n_new):
        self.call_both("partial_fit", *self.draw_batch(size, n_new))

    @rule(n_new=st.integers(0, 1))
    def predict_and_learn_rows(self, n_new):
        for row, label in zip(*self.draw_batch(4, n_new)):
            self.model.predict([row])
            self.call_both("partial_fit", [row], [label])

    @rule(size=st.sampled_from([2, 30, 300]))
    def fit(self, size):
        self.counts = {}
        self.call_both("fit", *self.draw_batch(size, 3))

    @precondition(lambda self: self.model.halflife is None)
    @rule(size=SIZES, n_new=st.integers(0, 2), use_fit=st.booleans())
    def merge(self, size, n_new, use_fit):
        other = clone(self.model)
        (other.fit if use_fit and size > 1 else other.partial_fit)(
            *self.draw_batch(size, n_new)
        )
        self.call_both("merge", other)

    @precondition(lambda self: len(self.counts) > 1)
    @rule(drop_most=st.booleans())
    def drop_classes(self, drop_most):
        size = len(self.counts) - 1 if drop_most else 1
        labels = self.rng.choice(list(self.counts), size, replace=False).tolist()
        self.call_both("drop_classes", labels)
        for label in labels:
            del self.counts[label]

    @rule(join=st.booleans())
    def rename_classes(self, join):
        old, new = self.rng.choice(list(self.counts), 2).tolist()
        if not join:
            new, self.next_label = self.next_label, self.next_label + 1
        self.call_both("rename_classes", {old: new})
        count = self.counts.pop(old)
        self.counts[new] = self.counts.get(new, 0) + count

    @rule()
    def pickle_model(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(name=st.sampled_from(list(READS)))
    def read_model(self, name):
        READS[name](self.model, self.test_rows)

    @invariant()
    def check_probabilities(self):
        proba = self.model.predict_proba(self.test_rows)
        assert proba.shape == (6, len(self.counts))
        assert (proba >= 0).all()
        assert_allclose(proba.sum(axis=1), 1, 1e-5)

    @invariant()
    def check_classes_and_clusters(self):
        model = self.model
        assert_array_equal(model.classes_, sorted(self.counts))
        assert_array_equal(np.unique(model.cluster_labels_), model.classes_)
        assert len(model.cluster_labels_) <= max(model.max_clusters, len(self.counts))
        n_rows = model._stream.complete_scorer.clusters.n_rows
        assert (
            dict(zip(model._labels.by_index.tolist(), n_rows.tolist())) == self.counts
        )
        assert len(model._stream.mixture.validation) <= model.max_held_out

    def teardown(self):
        if self.counts:
            for read in READS.values():
                np.testing.assert_equal(
                    read(self.model, self.test_rows), read(self.twin, self.test_rows)
                )


@pytest.mark.parametrize("n_features", [3, 130])
@pytest.mark.parametrize("gate", ["soft", "hard"])
def test_random_operation_sequences(gate, n_features):
    n_examples = settings().max_examples // (3 if n_features < 128 else 6)
    run_state_machine_as_test(
        lambda: Operations(gate, n_features),
        settings=settings(max_examples=n_examples, stateful_step_count=10),
    )
