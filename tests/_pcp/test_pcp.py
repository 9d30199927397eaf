import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import log_loss

from skshrink import OnlineShrinkageCovariance, PCPClassifier

X, y = load_digits(return_X_y=True)
X = X.astype(np.float32)
PAIR = y // 2

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_model(**params):
    defaults = {"hidden_layer_sizes": (128,), "max_iter": 10, "random_state": 0}
    return PCPClassifier(**defaults | params)


def make_wide_task(seed, n_rows=400, n_features=300):
    """Return two classes that vary along 20 directions of their own."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n_rows, 20))
    rows = factors @ rng.normal(size=(20, n_features))
    return rows.astype(np.float32), (factors[:, 0] > 0).astype(int)


@pytest.fixture(scope="module")
def five_tasks():
    return make_model(max_iter=30).fit(X[::2], y[::2], task=PAIR[::2])


@settings(max_examples=15)
@given(
    solver=st.sampled_from(["adam", "sgd"]),
    private=st.booleans(),
    calls=st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from([1, 40, 320]), st.booleans()),
        min_size=3,
        max_size=7,
    ),
)
def test_training_one_task_leaves_the_others_bit_for_bit(solver, private, calls):
    model = make_model(
        hidden_layer_sizes=(160, 160),
        max_iter=1,
        solver=solver,
        private_directions=private,
    )
    probe, before = make_wide_task(9, 20, 150)[0], {}
    for task, n_rows, is_whole in calls:
        rows, _ = make_wide_task(task, n_rows, 150)
        labels = 5 * task + np.arange(n_rows) % 5
        (model.fit_task if is_whole else model.partial_fit)(rows, labels, task=task)
        for known in model.tasks_:
            own = model.classes_ // 5 == known
            now = model.predict_proba(probe, task=known)[:, own]
            if known != task:
                assert_array_equal(now, before[known], strict=True)
            before[known] = now
            assert now.dtype == np.float32


@pytest.mark.parametrize("private", [True, False])
def test_tasks_take_orthogonal_directions_and_read_earlier_weights(private):
    model = make_model(private_directions=private, max_iter=30).fit(*make_wide_task(0))
    first_directions, first_weights = model.components_[0], model.coefs_[0]
    model.fit_task(*make_wide_task(1))
    directions = model.components_[0]
    assert len(first_directions) < len(directions) == model.n_components_.sum()
    assert model.n_free_directions_ == 300 - len(directions)
    assert_allclose(directions @ directions.T, np.eye(len(directions)), atol=1e-5)
    assert model.n_private_components_[1].any() == private
    if not private:
        # Equation (11) of the paper: on the first task's span, the weights are its own.
        seen = [first_directions @ w for w in (model.coefs_[0], first_weights)]
        assert_allclose(*seen, atol=1e-5)
    assert model.score(*make_wide_task(1), task=1) > 0.95
    assert model.n_parameters_ < 2 * sum(weights.size for weights in model.coefs_)


def test_coefs_and_intercepts_are_the_last_tasks_network(five_tasks):
    inputs = five_tasks._state.tasks[-1].scaler.transform(X)
    (w0, w1), (b0, b1) = five_tasks.coefs_, five_tasks.intercepts_
    logits = np.maximum(inputs @ w0 + b0, 0) @ w1 + b1
    assert_array_equal(8 + logits.argmax(axis=1), five_tasks.predict(X, task=4))


def test_accuracy_with_and_without_ids(five_tasks):
    assert five_tasks.score(X[1::2], y[1::2], task=PAIR[1::2]) > 0.98
    assert five_tasks.score(X[1::2], y[1::2]) > 0.95


def test_a_given_task_has_zero_probability_elsewhere(five_tasks):
    proba = five_tasks.predict_proba(X, task=PAIR)
    assert (proba[PAIR[:, None] != np.arange(10) // 2] == 0).all()
    assert_allclose(proba.sum(axis=1), 1, rtol=1e-5)


def test_tasks_that_share_labels_are_told_apart():
    permuted = X[:, np.random.default_rng(0).permutation(64)]
    model = (
        make_model(max_iter=30).fit(X[::2], y[::2]).fit_task(permuted[::2], 9 - y[::2])
    )
    assert model.score(X[1::2], y[1::2]) > 0.94
    assert model.score(permuted[1::2], 9 - y[1::2]) > 0.94


@pytest.mark.parametrize("private", [True, False])
def test_tasks_are_learned_after_the_directions_run_out(private):
    model = make_model(private_directions=private)
    for task in range(14):
        model.fit_task(*make_wide_task(task, 300, 150))
    assert model.n_free_directions_ < 20
    assert model.n_private_components_[-1] > 0
    assert model.score(*make_wide_task(13, 300, 150), task=13) > 0.95


@pytest.mark.parametrize("method", ["fit_task", "partial_fit"])
def test_a_returning_task_improves(method):
    model = make_model().fit_task(X[:20], y[:20], task="a").fit_task(X, y % 2, task="b")
    before = model.score(X[1000:], y[1000:], task="a")
    for _ in range(3):
        getattr(model, method)(X[:1000], y[:1000], task="a")
    assert model.score(X[1000:], y[1000:], task="a") > max(before + 0.1, 0.85)


@pytest.mark.parametrize("method", ["fit_task", "partial_fit"])
def test_a_task_whose_rows_move_to_new_directions_follows(method):
    model = make_model().fit(*make_wide_task(0))
    assert not model.n_private_components_.any()
    for _ in range(8):
        getattr(model, method)(*make_wide_task(1), task=0)
    assert model.n_private_components_[0] == 300
    assert model.score(*make_wide_task(1)) > 0.95


def test_a_small_batch_after_fit_does_not_undo_it():
    model = make_model(max_iter=60).fit(X[::2], y[::2])
    before = model.score(X[1::2], y[1::2])
    model.partial_fit(X[y == 3][:128], y[y == 3][:128])
    assert model.score(X[1::2], y[1::2]) > before - 0.01


def test_batches_may_mix_tasks():
    model = make_model()
    for rows in np.array_split(np.arange(1500), 30):
        model.partial_fit(X[rows], y[rows], task=PAIR[rows])
    assert model.score(X[1500:], y[1500:], task=PAIR[1500:]) > 0.95


@pytest.mark.parametrize("batch_size", [1, 50])
def test_class_ordered_stream_without_ids(batch_size):
    model, order = make_model(), np.argsort(PAIR[:900], kind="stable")
    for rows in np.split(order, 900 // batch_size):
        model.partial_fit(X[rows], y[rows])
    assert model.tasks_ == [0, 1, 2, 3, 4]
    assert model.score(X[900:], y[900:]) > 0.9


def test_a_label_is_predicted_while_its_rows_are_buffered():
    rows, labels = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    model = make_model().fit(rows[labels < 2], labels[labels < 2])
    model.partial_fit(rows[labels == 2][:5], [2] * 5)
    assert model.tasks_ == [0]
    assert model.score(rows, labels) > 0.95


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X + np.float64(1e9),
        lambda X: X * np.float64(1e-140),
        lambda X: X * np.logspace(-4, 6, 64),
        sparse.csr_array,
    ],
)
def test_inputs_need_no_scaling(convert):
    model = make_model(max_iter=30).fit(convert(X[::2]), y[::2])
    assert model.score(convert(X[1::2]), y[1::2]) > 0.95


def test_signal_under_a_dominant_nuisance_is_kept():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1500)
    rows = rng.normal(size=(1500, 300)) + np.outer(labels, rng.normal(size=300))
    rows += 20 * rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 300))
    assert (
        make_model(max_iter=40)
        .fit(rows[:1000], labels[:1000])
        .score(rows[1000:], labels[1000:])
        > 0.95
    )


def test_very_wide_sparse_inputs_use_every_column():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2500)
    columns = 2 * rng.integers(1100, size=(2500, 4)) + labels[:, None]
    cells = (np.repeat(np.arange(2500), 4), columns.ravel())
    rows = sparse.csr_array((np.ones(10_000, np.float32), cells))
    model = make_model(hidden_layer_sizes=8, max_iter=2).fit(rows[:2300], labels[:2300])
    assert model.score(rows[2300:], labels[2300:]) > 0.95


def test_weights_decide_between_conflicting_rows():
    rows, labels = np.tile(X[:300], (2, 1)), np.repeat([0, 1], 300)
    weights = np.where(labels, 9e-6, 1e-6)
    proba = make_model().fit(rows, labels, sample_weight=weights).predict_proba(rows)
    assert proba[:, 1].mean() == pytest.approx(0.9, abs=0.05)


def test_probabilities_are_calibrated_after_mixup():
    model = make_model(max_iter=40).fit(X[::2], y[::2])
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.13


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "sizes, n_classes", [((32,), 10), ((64, 64), 2), ((64, 64), 10)]
)
def test_alpha_shrinks_every_layer(method, sizes, n_classes):
    models = (
        make_model(hidden_layer_sizes=sizes, max_iter=30, alpha=alpha)
        for alpha in (0, 1)
    )
    norms = [
        list(map(np.linalg.norm, getattr(model, method)(X, y % n_classes).coefs_))
        for model in models
    ]
    assert (np.diff(norms, axis=0) < 0).all()


def test_after_fit_the_own_network_replaces_the_replay_network():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 150))
    labels = (rows @ rng.normal(size=(150, 2))).prod(axis=1) > 0
    default, minimal = (
        make_model(hidden_layer_sizes=size, max_iter=40).fit(rows[:3000], labels[:3000])
        for size in (128, 1)
    )
    calibration = default._stream.scorer.calibration
    assert calibration.network is None
    assert calibration.shortlist.weights["network"] > 0.5
    test = rows[3000:], labels[3000:]
    assert default.score(*test) > default.score(*test, task=0) - 0.02
    assert default.score(*test) > minimal.score(*test) + 0.02


def test_after_fit_a_network_that_memorizes_noise_is_not_trusted():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(3000, 40)), rng.integers(2, size=3000)
    model = make_model(max_iter=40).fit(rows[:1500], labels[:1500])
    assert log_loss(labels[1500:], model.predict_proba(rows[1500:])) < 0.72


def test_a_fitted_model_predicts_new_classes_and_survives_saving():
    model = make_model(max_iter=30).fit(X[y < 9], y[y < 9])
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    for rows in np.array_split(X[y == 9], 20):
        loaded.partial_fit(rows, [9] * len(rows))
        assert loaded.score(rows, [9] * len(rows)) > 0.5
    assert loaded.score(X, y) > 0.97


def test_a_loaded_model_resumes_exactly(tmp_path):
    order = np.argsort(PAIR, kind="stable")
    model = make_model().partial_fit(
        X[order[:365]], y[order[:365]], task=PAIR[order[:365]]
    )
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert b"skshrink._" not in pickle.dumps(model)
    for copy in (model, loaded):
        for rows in np.array_split(order[365:], 9):
            copy.partial_fit(X[rows], y[rows])
    assert_array_equal(model.predict_proba(X), loaded.predict_proba(X))


def test_idle_tasks_release_their_rows():
    model = make_model().partial_fit(X[:100], y[:100], task="brief")
    before = model.predict_proba(X, task="brief")
    model.partial_fit(np.tile(X, (3, 1)), np.tile(y, 3), task="long")
    assert list(model._state.streams) == [1]
    assert model._state.tasks[0].scaler.buffer is None
    assert_array_equal(model.predict_proba(X, task="brief"), before)


def test_fit_never_copies_all_rows():
    rows = np.random.default_rng(0).random((100_000, 200), dtype=np.float32)
    model = make_model(hidden_layer_sizes=4, max_iter=1, batch_size=512)
    tracemalloc.start()
    model.fit(rows, rows[:, 0] > 0.5)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_divergence_changes_nothing():
    model = make_model(solver="sgd").fit(X[:300], y[:300])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="learning_rate_init"):
        model.set_params(learning_rate_init=1e12).partial_fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_layer_sizes": (3,)},
        {"solver": "sgd"},
        {"random_state": 1},
        {"covariance_estimator__shrinkage": "oas"},
    ],
)
def test_a_parameter_that_shaped_the_model_cannot_change(change):
    model = make_model(covariance_estimator=OnlineShrinkageCovariance())
    model.partial_fit(X[:20], y[:20]).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} was changed"):
        model.partial_fit(X[:20], y[:20])


@pytest.mark.parametrize(
    "params",
    [
        {"hidden_layer_sizes": (0,)},
        {"hidden_layer_sizes": (10**5, 10**5)},
        {"covariance_estimator": "oas"},
        {"private_directions": "no"},
        {"solver": "lbfgs"},
        {"alpha": -1},
        {"batch_size": 0},
        {"learning_rate_init": np.nan},
        {"max_iter": 0},
        {"validation_fraction": 1},
        {"n_iter_no_change": 0},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises((ValueError, TypeError), match=next(iter(params))):
        make_model(**params).fit(X, y)


def test_heavier_shrinkage_keeps_more_components():
    counts = [
        make_model(
            hidden_layer_sizes=512,
            max_iter=1,
            private_directions=False,
            covariance_estimator=OnlineShrinkageCovariance(shrinkage=s),
        )
        .fit(*make_wide_task(0))
        .n_components_.sum()
        for s in (0.0, 0.3)
    ]
    assert counts[0] < counts[1]


def test_an_input_layer_with_a_flat_spectrum_stays_dense():
    rows = np.random.default_rng(0).normal(size=(1000, 300))
    model = make_model(hidden_layer_sizes=1024, max_iter=1).fit(rows, rows[:, 0] > 0)
    assert (model.n_components_, model.n_private_components_) == (0, 300)


def test_verbose_shows_a_bar(capsys):
    model = clone(make_model(verbose=True, max_iter=3)).fit(X[:50], y[:50])
    assert "3/3" in capsys.readouterr().err
    assert model.n_iter_ == len(model.loss_curve_) == 3
