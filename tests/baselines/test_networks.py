import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits

from skshrink._nn import Network, softmax_cross_entropy
from skshrink.baselines import CompetitiveMLPClassifier, EWCClassifier, OWMClassifier
from skshrink.baselines.ewc import compute_fisher_diagonal
from skshrink.baselines.owm import shrink_projector

X, y = load_digits(return_X_y=True)
SMALL = [
    OWMClassifier((32,), random_state=0),
    EWCClassifier((32,), learning_rate_init=0.01, random_state=0),
    CompetitiveMLPClassifier((32,), random_state=0),
    CompetitiveMLPClassifier((32,), activation="maxout", random_state=0),
]


@pytest.mark.parametrize("model", SMALL, ids=repr)
def test_whole_tasks_are_learned(model):
    model = clone(model).fit(X, y, task=y // 2)
    assert model.score(X, y, task=y // 2) > 0.9
    assert (model.predict_proba(X, task=1)[:, [0, 1, *range(4, 10)]] == 0).all()
    assert model.coefs_[-1].shape == (32, 10)


@pytest.mark.parametrize("model", SMALL, ids=repr)
def test_a_stream_without_ids_opens_tasks(model):
    model = clone(model)
    for pair in range(3):
        for rows in np.array_split(np.tile(np.flatnonzero(y // 2 == pair), 3), 20):
            model.partial_fit(X[rows], y[rows], classes=range(10))
    assert model.tasks_ == [0, 1, 2]
    assert model.score(X[y < 6], y[y < 6], task=y[y < 6] // 2) > 0.9
    assert model.predict(X).max() < 6


@pytest.mark.parametrize(
    "model, guarded, unguarded",
    [
        (SMALL[0], {"damping": 10.0}, {"damping": 1e12}),
        (SMALL[1], {"importance": 1e4}, {"importance": 0}),
    ],
)
def test_the_defense_is_what_limits_forgetting(model, guarded, unguarded):
    permuted = X[:, np.random.default_rng(0).permutation(64)]
    kept = [
        clone(model).set_params(**params).fit(X, y).fit_task(permuted, y).score(X, y)
        for params in (guarded, unguarded)
    ]
    assert kept[0] > kept[1] + 0.03


def test_projector_equals_its_closed_form():
    means = np.random.default_rng(0).normal(size=(3, 5))
    projector = np.eye(5)
    for mean in means:
        shrink_projector(projector, mean, 0.5)
    assert_allclose(projector, np.linalg.inv(np.eye(5) + means.T @ means / 0.5))


def test_fisher_matches_the_expected_squared_gradient():
    rng = np.random.default_rng(0)
    network = Network.initialize([3, 4], rng).with_outputs(3)
    network = network.with_parameters(
        [rng.normal(size=p.shape) for p in network.parameters]
    )
    row = rng.normal(size=(1, 3))
    expected = 0
    for label, probability in enumerate(softmax(network.compute_logits(row)[0])):
        _, gradients = network.compute_loss_and_gradients(
            row, lambda z, label=label: softmax_cross_entropy(z, [label], np.ones(1))
        )
        expected += probability * np.concatenate(gradients, axis=None) ** 2
    estimate = compute_fisher_diagonal(
        network, row.repeat(50_000, axis=0), np.zeros(3), rng
    )
    assert_allclose(np.concatenate(estimate, axis=None), expected, rtol=0.03)


@pytest.mark.parametrize(
    "model, message",
    [
        (CompetitiveMLPClassifier((5,)), "must be even"),
        (CompetitiveMLPClassifier(activation="relu"), "activation"),
        (EWCClassifier(importance=-1), "importance"),
        (OWMClassifier(damping=0), "damping"),
        (OWMClassifier((50_000,)), "projectors"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
