"""Displaying a model, or calling `dir` on it, evaluates nothing and never raises."""

from inspect import getattr_static

import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skshrink import OnlineDiscriminantAnalysis, StreamPipeline
from tests.common.subjects import every_estimator, fit_batches


def assert_displays(model):
    assert type(model).__name__ in model._repr_html_()
    assert model._repr_mimebundle_().keys() == {"text/plain", "text/html"}
    assert "set_params" in dir(model)


@every_estimator
@pytest.mark.parametrize("is_fitted", [False, True])
def test_invalid_parameters_are_displayed(model, is_fitted):
    if is_fitted:
        fit_batches(model)
    assert "sk-top-container" in model._repr_html_()
    for name, original in model.get_params(deep=False).items():
        for value in ("nonsense", -1, None):
            setattr(model, name, value)
            assert_displays(model)
        setattr(model, name, original)


@every_estimator
def test_no_computed_attribute_is_evaluated(model, monkeypatch):
    def fail(estimator):
        pytest.fail("a computed attribute was evaluated")

    final_step = (
        fit_batches(model)[-1]
        if isinstance(model, StreamPipeline)
        else fit_batches(model)
    )
    computed = [
        name
        for name in dir(type(final_step))
        if isinstance(getattr_static(final_step, name), property)
        and name.endswith("_")
        and name not in ("_repr_html_", "classes_", "tasks_")
    ]
    for name in computed:
        monkeypatch.setattr(type(final_step), name, property(fail))
    assert_displays(model)
    assert computed
    assert set(computed) <= set(dir(final_step))
    assert not set(computed) & set(dir(clone(final_step)))
    assert "n_features_in_" in make_pipeline(model)._repr_html_()


def test_classes_are_displayed():
    model = OnlineDiscriminantAnalysis().fit([[0], [1]], ["first_label", "other_label"])
    assert "first_label" in model._repr_html_()


def test_dir_omits_unavailable_methods():
    names = dir(StreamPipeline([("model", OnlineDiscriminantAnalysis())]))
    assert "drop_classes" in names
    assert "fit_task" not in names
