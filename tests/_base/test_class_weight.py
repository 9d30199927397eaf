"""The keys of `class_weight` refer to classes, before and after a rename."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink import ClusterSelectClassifier, PCPClassifier

X = np.random.default_rng(0).normal(size=(60, 2))
y = np.array(["a", "b", "c"] * 20)
pytestmark = pytest.mark.parametrize(
    "Classifier", [ClusterSelectClassifier, PCPClassifier]
)


def test_weights_follow_renamed_classes(Classifier):
    weights = {"a": 50, "later": 2}
    model = Classifier(class_weight=weights, random_state=0).partial_fit(X, y)
    expected = model.predict_proba(X)[:, [1, 0, 2]]
    model.rename_classes({"a": "b", "b": "a"})
    assert_allclose(model.predict_proba(X), expected)
    assert model.class_weight == {"b": 50, "later": 2}
    assert weights == {"a": 50, "later": 2}


def test_merging_classes_requires_equal_weights(Classifier):
    model = Classifier(class_weight={"a": 5, "b": 5}).partial_fit(X, y)
    with pytest.raises(ValueError, match="different weights in class_weight"):
        model.rename_classes({"a": "c"})
    assert model.rename_classes({"a": "b"}).class_weight == {"b": 5}


def test_fit_raises_for_an_unknown_key_unless_every_class_has_a_weight(Classifier):
    with pytest.raises(ValueError, match="class_weight has the key 'A'"):
        Classifier(class_weight={"A": 20}).fit(X, y)
    model = Classifier(class_weight=dict.fromkeys("abcd", 2)).fit(X, y)
    assert list(model.classes_) == ["a", "b", "c"]
