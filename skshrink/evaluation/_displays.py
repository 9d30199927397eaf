"""Pictures of a scenario's result. matplotlib is imported only to draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._adapter import get_final_step
from ._runner import ScenarioResult, evaluate_scenario
from ._scenarios import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_NAMED_TASKS = 12


class _ScenarioDisplay:
    _n_checkpoints = 1

    def __init__(self, result: ScenarioResult, *, name: str | None = None) -> None:
        self.result = result
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        scenario: Sequence[Task],
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Run a scenario and draw the result.

        Parameters
        ----------
        estimator : classifier
            Any classifier with `partial_fit`. It is cloned.
        scenario : sequence of Task
            For example from :func:`split_by_class`.
        name : str, default=None
            What to call the estimator; by default, the name of its class.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        **options : dict
            Passed to :func:`evaluate_scenario`.

        Returns
        -------
        display : object
            The display, already drawn.
        """
        ax = _axes(ax)  # a missing matplotlib should not cost a whole run
        options.setdefault("n_checkpoints", cls._n_checkpoints)
        result = evaluate_scenario(estimator, scenario, **options)
        return cls(result, name=name).plot(ax)

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw the result.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        **style : dict
            Passed to matplotlib's `plot`, or to `imshow` for the matrix.

        Returns
        -------
        display : object
            This display, with `ax_` and `figure_` set.
        """
        self.ax_ = _axes(ax)
        self.figure_ = self.ax_.figure
        default_name = type(get_final_step(self.result.estimator)).__name__
        self._draw(default_name if self.name is None else str(self.name), style)
        return self

    def _draw(self, name: str, style: dict[str, Any]) -> None:
        raise NotImplementedError


class AccuracyMatrixDisplay(_ScenarioDisplay):
    """Accuracy on every task after learning each one, as a heat map.

    A model that forgets is bright only on the diagonal; one that does not stays
    bright below it.

    Parameters
    ----------
    result : ScenarioResult
        From :func:`evaluate_scenario`.
    name : str, default=None
        The title; by default, the name of the estimator's class.

    Attributes
    ----------
    im_ : matplotlib AxesImage
        The heat map.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import Perceptron
    >>> from skshrink.evaluation import AccuracyMatrixDisplay, split_by_class
    >>> scenario = split_by_class(*load_digits(return_X_y=True), n_tasks=5)
    >>> AccuracyMatrixDisplay.from_estimator(Perceptron(), scenario).ax_.get_title()
    'Perceptron'
    """

    def _draw(self, name: str, style: dict[str, Any]) -> None:
        ax, percent = self.ax_, 100 * self.result.accuracy_matrix
        self.im_ = ax.imshow(percent, **{"vmin": 0, "vmax": 100, **style})
        ax.figure.colorbar(self.im_, ax=ax, label="Accuracy (%)", shrink=0.8)
        ticks, labels = _thinned(self.result.task_names)
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right"}
        ax.set_xticks(ticks, labels, parse_math=False, **slanted)
        ax.set_yticks(ticks, labels, parse_math=False)
        ax.set(xlabel="Scored on", ylabel="After learning")
        ax.set_title(name, parse_math=False)
        if len(percent) > _MAX_NAMED_TASKS:
            return
        for row, column in np.argwhere(np.isfinite(percent)).tolist():
            value = percent[row, column]
            brightness = np.dot(self.im_.to_rgba(value)[:3], [0.3, 0.59, 0.11])
            color = "black" if brightness > 0.5 else "white"
            ax.text(column, row, f"{value:.0f}", ha="center", va="center", color=color)


class StreamAccuracyDisplay(_ScenarioDisplay):
    """Mean accuracy on the tasks met so far, along the stream.

    Draw several estimators on the same axes to compare them. `from_estimator`
    scores five times a task unless it is given `n_checkpoints`.

    Parameters
    ----------
    result : ScenarioResult
        From :func:`evaluate_scenario`.
    name : str, default=None
        The line's label; by default, the name of the estimator's class.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import Perceptron
    >>> from skshrink.evaluation import StreamAccuracyDisplay, split_by_class
    >>> scenario = split_by_class(*load_digits(return_X_y=True), n_tasks=5)
    >>> StreamAccuracyDisplay.from_estimator(Perceptron(), scenario).ax_.get_xlabel()
    'Rows streamed'
    """

    _n_checkpoints = 5

    def _draw(self, name: str, style: dict[str, Any]) -> None:
        ax, result = self.ax_, self.result
        met = np.arange(len(result.task_names)) <= result.current_task[:, None]
        percent = 100 * result.accuracy_curve.mean(axis=1, where=met)
        if not ax.child_axes:
            self._mark_tasks()
        style = {"marker": ".", "label": name, **style}
        (self.line_,) = ax.plot(result.rows_seen, percent, **style)
        ax.set(xlabel="Rows streamed", ylabel="Accuracy on tasks so far (%)")
        ax.set_ylim(0, 103)
        _add_to_legend(ax, self.line_, "lower left")

    def _mark_tasks(self) -> None:
        result = self.result
        ends = result.rows_seen[np.cumsum(np.bincount(result.current_task)) - 1]
        starts = np.append(0, ends[:-1])
        for start, end in zip(starts[1::2], ends[1::2]):
            self.ax_.axvspan(start, end, color="0.5", alpha=0.12, linewidth=0)
        ticks, labels = _thinned(result.task_names)
        crowded = len(labels) * max(map(len, labels)) > 60
        slanted: dict[str, Any] = {"rotation": 40, "ha": "left"} if crowded else {}
        top = self.ax_.secondary_xaxis("top")
        top.set_xticks((starts + ends)[ticks] / 2, labels, parse_math=False, **slanted)
        top.tick_params(length=0)
        self.ax_.set_xlim(0, 1.01 * ends[-1])


class PossibilitiesFrontierDisplay(_ScenarioDisplay):
    """Error on a second task against error on the first, on log scales.

    The curve joins the checkpoints, taken while the second task is learned,
    that no other checkpoint beats on both errors. The nearer it comes to the
    lower left corner, the better both tasks were held at once. A log scale has
    no zero, so errors are drawn no lower than 0.01%.

    `from_estimator` scores 50 times a task unless it is given `n_checkpoints`.

    Parameters
    ----------
    result : ScenarioResult
        From :func:`evaluate_scenario` on two tasks.
    name : str, default=None
        The line's label; by default, the name of the estimator's class.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The frontier.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import Perceptron
    >>> from skshrink.evaluation import PossibilitiesFrontierDisplay, reuse_labels
    >>> scenario = reuse_labels(*load_digits(return_X_y=True))
    >>> display = PossibilitiesFrontierDisplay.from_estimator(Perceptron(), scenario)
    >>> display.ax_.get_xlabel()
    'Error on the first task, 0 to 4 (%)'
    """

    _n_checkpoints = 50

    def _draw(self, name: str, style: dict[str, Any]) -> None:
        from matplotlib.ticker import LogLocator, NullFormatter

        ax, result = self.ax_, self.result
        if len(result.task_names) != 2:
            raise ValueError(
                "The possibilities frontier compares two tasks; this scenario has "
                f"{len(result.task_names)}. Run it on scenario[:2]."
            )
        errors = 100 * (1 - result.accuracy_curve[result.current_task == 1])
        old, new = np.unique(np.maximum(errors, 0.01), axis=0).T
        unbeaten = new < np.minimum.accumulate(np.append(np.inf, new[:-1]))
        style = {"marker": "o", "markersize": 4, "label": name, **style}
        (self.line_,) = ax.loglog(old[unbeaten], new[unbeaten], **style)
        first, second = result.task_names
        ax.set_xlabel(f"Error on the first task, {first} (%)", parse_math=False)
        ax.set_ylabel(f"Error on the second task, {second} (%)", parse_math=False)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        ax.grid(True, alpha=0.3)
        _add_to_legend(ax, self.line_, "best")


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Displays need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def _thinned(names: list[str]) -> tuple[list[int], list[str]]:
    step = -(-len(names) // _MAX_NAMED_TASKS)
    return list(range(0, len(names), step)), names[::step]


def _add_to_legend(ax: Axes, line: Any, location: Any) -> None:
    """Rebuild the legend so that "$" and a leading "_" in a name stay text."""
    line.set_gid("skshrink")
    handles: list[Any] = [other for other in ax.lines if other.get_gid() == "skshrink"]
    handles += [h for h in ax.get_legend_handles_labels()[0] if h not in handles]
    legend = ax.legend(handles, [""] * len(handles), loc=location)
    for text, handle in zip(legend.get_texts(), handles):
        text.set(text=handle.get_label(), parse_math=False)
