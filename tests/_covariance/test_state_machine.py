"""Any interleaving of calls agrees with an oracle that keeps every row."""

import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from sklearn.base import clone

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import LINEAR_RULES, assert_close, compute_covariance

SIZES = st.sampled_from([1, 2, 7, 300, 600])
SETTINGS = st.sampled_from(
    [
        {},
        {"target": "diagonal"},
        {"assume_centered": True},
        {"halflife": 40},
        {"window": 30},
        {"window": 700, "halflife": 200, "target": "diagonal"},
    ]
)


class Interleaving(RuleBasedStateMachine):
    @initialize(params=SETTINGS)
    def start(self, params):
        self.params = {"target": "identity"} | params
        self.rng = np.random.default_rng(0)
        self.rows, self.weights = np.empty((0, 3)), np.empty(0)
        self.model = OnlineShrinkageCovariance(**self.params).fit(*self.draw(8, False))

    def draw(self, size, weighted):
        rows = self.rng.exponential(size=(size, 3)) * [1, 2, 5] + self.rng.normal(
            size=3
        )
        weights = self.rng.uniform(0.2, 3, size) if weighted else np.ones(size)
        self.rows = np.concatenate([self.rows, rows])
        self.weights = np.concatenate([self.weights, weights])
        return rows, None, weights if weighted else None

    @rule(size=SIZES, weighted=st.booleans())
    def partial_fit(self, size, weighted):
        rows, _, weights = self.draw(size, weighted)
        self.model.partial_fit(rows, sample_weight=weights)
        rows[:] = np.nan

    @rule(count=st.integers(1, 120))
    def add_single_rows(self, count):
        for row in self.draw(count, False)[0]:
            self.model.partial_fit(row[np.newaxis])

    @rule(size=SIZES, weighted=st.booleans())
    def merge(self, size, weighted):
        self.model.merge(clone(self.model).fit(*self.draw(size, weighted)))

    @precondition(lambda self: not {"halflife", "window"} & set(self.params))
    @rule(fraction=st.floats(0, 0.6))
    def remove(self, fraction):
        removed = self.rng.permutation(len(self.rows)) < fraction * (len(self.rows) - 8)
        self.model.remove(self.rows[removed], self.weights[removed])
        self.rows, self.weights = self.rows[~removed], self.weights[~removed]

    @rule(size=SIZES, method=st.sampled_from(["fit", "partial_fit"]))
    def fail_call(self, size, method):
        rows = np.ones((size, 3))
        rows[-1, -1] = np.inf
        with pytest.raises(ValueError, match="infinity"):
            getattr(self.model, method)(rows)

    @rule()
    def save_and_load(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(shrinkage=st.sampled_from(LINEAR_RULES))
    def change_rule(self, shrinkage):
        self.params["shrinkage"] = shrinkage
        self.model.set_params(shrinkage=shrinkage)

    @rule()
    def read(self):
        expected = compute_covariance(self.rows, self.weights, **self.params)
        assert_close(self.model.covariance_, expected)
        assert self.model.n_samples_seen_ == len(self.rows)

    def teardown(self):
        if hasattr(self, "model"):
            self.read()


TestInterleaving = Interleaving.TestCase
TestInterleaving.settings = settings(stateful_step_count=25)
