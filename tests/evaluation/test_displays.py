import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.naive_bayes import MultinomialNB

from skshrink.evaluation import (
    AccuracyMatrixDisplay,
    PossibilitiesFrontierDisplay,
    StreamAccuracyDisplay,
    evaluate_scenario,
    permute_features,
    reuse_labels,
)

X, y = load_digits(return_X_y=True)
SCENARIO = reuse_labels(X, y, random_state=0)
DISPLAYS = [AccuracyMatrixDisplay, PossibilitiesFrontierDisplay, StreamAccuracyDisplay]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def result():
    curve = np.array([[0.9, 0.1], [0.9, 0.5], [0.7, 0.4], [0.8, 0.8], [0.5, 1.0]])
    return replace(
        evaluate_scenario(MultinomialNB(), SCENARIO),
        accuracy_matrix=np.array([[0.9, np.nan], [0.5, 1.0]]),
        accuracy_curve=curve,
        rows_seen=np.arange(1, 6),
        current_task=np.array([0, 1, 1, 1, 1]),
    )


def test_matrix_prints_the_scored_cells(result):
    display = AccuracyMatrixDisplay(result).plot()
    assert [text.get_text() for text in display.ax_.texts] == ["90", "50", "100"]


def test_stream_curve_averages_the_tasks_met_so_far(result):
    line = StreamAccuracyDisplay(result).plot().line_
    assert_allclose(line.get_ydata(), [90, 70, 55, 80, 75])


def test_frontier_drops_beaten_points_and_keeps_zero_on_the_scale(result):
    display = PossibilitiesFrontierDisplay(result).plot()
    assert_allclose(display.line_.get_xydata(), [[10, 50], [20, 20], [50, 0.01]])
    assert display.ax_.get_xscale() == display.ax_.get_yscale() == "log"


@pytest.mark.parametrize("Display", DISPLAYS)
def test_names_stay_text(Display):
    names = ["$5-$10", r"$\oops$"]
    scenario = [task._replace(name=name) for task, name in zip(SCENARIO, names)]
    display = Display.from_estimator(MultinomialNB(), scenario, name="_$a^$")
    display.figure_.canvas.draw()
    texts = [text for text in display.figure_.findobj(Text) if "$" in text.get_text()]
    assert not any(text.get_parse_math() for text in texts)
    for name in [*names, "_$a^$"]:
        assert any(name in text.get_text() for text in texts)


def test_curves_share_axes_and_a_legend(result):
    ax = StreamAccuracyDisplay(result).plot().ax_
    ax.axhline(50, label="chance")
    StreamAccuracyDisplay(result, name="other").plot(ax)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["MultinomialNB", "other", "chance"]


def test_many_tasks_are_not_all_labelled():
    scenario = permute_features(X[:100], y[:100], 14)
    ax = AccuracyMatrixDisplay.from_estimator(MultinomialNB(), scenario).ax_
    assert (len(ax.get_xticks()), len(ax.texts)) == (7, 0)


def test_frontier_needs_two_tasks():
    with pytest.raises(ValueError, match="compares two tasks"):
        PossibilitiesFrontierDisplay.from_estimator(MultinomialNB(), SCENARIO[:1])


def test_missing_matplotlib_is_named(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        AccuracyMatrixDisplay(result).plot()
