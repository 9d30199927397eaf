"""The estimators that the common tests run on, and their training stream."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineOutlierDetector,
    OnlineShrinkageCovariance,
    PCPClassifier,
    TableEncoder,
    make_stream_pipeline,
)
from skshrink.baselines import (
    CompetitiveMLPClassifier,
    EWCClassifier,
    OWMClassifier,
    ReservoirClassifier,
    SequentialShrinkageCovariance,
)

NETWORK = {"hidden_layer_sizes": (16,), "batch_size": 16, "random_state": 0}
SUBJECTS = {
    "covariance": OnlineShrinkageCovariance(),
    "covariance_diagonal": OnlineShrinkageCovariance(target="diagonal", halflife=200),
    "covariance_window": OnlineShrinkageCovariance(window=100, shrinkage="nonlinear"),
    "covariance_low_rank": OnlineShrinkageCovariance(max_rank=3),
    "sequential": SequentialShrinkageCovariance(),
    "lda": OnlineDiscriminantAnalysis(),
    "qda": OnlineDiscriminantAnalysis(pooling=0.0),
    "cluster_select": ClusterSelectClassifier(random_state=0),
    "pcp": PCPClassifier(**NETWORK, learning_rate_init=0.02),
    "owm": OWMClassifier(**NETWORK),
    "ewc": EWCClassifier(**NETWORK, learning_rate_init=0.02),
    "competitive": CompetitiveMLPClassifier(**NETWORK, learning_rate_init=0.02),
    "detector": OnlineOutlierDetector(),
    "encoder": TableEncoder(),
    "reservoir_tree": ReservoirClassifier(
        DecisionTreeClassifier(random_state=0), max_rows=300
    ),
    "pipeline": make_stream_pipeline(
        StandardScaler(), OnlineDiscriminantAnalysis(), warm_up_rows=250
    ),
}


def parametrize_subjects(condition=lambda estimator: True):
    """Run a test on a fresh `model` of each subject that meets `condition`."""
    names = [name for name, estimator in SUBJECTS.items() if condition(estimator)]
    return pytest.mark.parametrize("model", names, indirect=True)


every_estimator = parametrize_subjects()
every_classifier = parametrize_subjects(is_classifier)


def allows_nan(model):
    final_step = model[-1] if isinstance(model, Pipeline) else model
    return get_tags(final_step).input_tags.allow_nan


def accepts_sparse(model):
    return not isinstance(model, Pipeline) and get_tags(model).input_tags.sparse


def make_blobs(n_rows, seed):
    """Return three well separated classes, as integers that every dtype represents."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % 3
    return rng.integers(0, 8, (n_rows, 6)) + 20.0 * (np.arange(6) % 3 == y[:, None]), y


X, y = make_blobs(400, seed=0)
X_TEST, Y_TEST = make_blobs(60, seed=1)
COLUMNS = list("abcdef")
# Single rows, small and large batches, so that some are buffered and some flushed.
BATCHES = [slice(*ends) for ends in pairwise([0, 30, 31, 140, 143, 395, 400])]


def fit_batches(model, X=X, y=y, batches=BATCHES, convert=lambda rows: rows):
    for rows in batches:
        model.partial_fit(convert(X[rows]), y[rows])
    return model


def compute_outputs(model, X=X_TEST):
    """Return the model's predictions or estimates as one array."""
    if is_classifier(model):
        return model.predict_log_proba(X)
    if isinstance(model, TableEncoder):
        return model.transform(X)
    if isinstance(model, OnlineOutlierDetector):
        return np.r_[
            model.decision_function(X), model.location_, model.covariance_.ravel()
        ]
    return np.concatenate(
        [model.mahalanobis(X), model.location_, model.covariance_.ravel()]
    )


def compute_reference_outputs(model, **stream):
    return compute_outputs(fit_batches(clone(model), **stream))


def get_fitted_attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
    return {name: getattr(model, name) for name in names if hasattr(model, name)}
