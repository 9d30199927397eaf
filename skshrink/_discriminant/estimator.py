"""The state of `OnlineDiscriminantAnalysis`: how it is validated and read."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._base import Labels, Rows, StreamClassifier, check_number, check_rows
from .._covariance.params import CovarianceParams
from .._stats.class_moments import pad_classes
from .._stats.discriminants import DiscriminantConfig, LinearDiscriminant
from .._stats.rules import UNBIASED_RULES
from . import layout
from .defaults import AUTOMATIC
from .model import Axes, Model
from .priors import check_priors, compute_priors, find_prior_classes
from .reading import compute_log_likelihoods, get_model, map_blocks
from .stream import ClassStream

DEFAULT_COVARIANCE = CovarianceParams(shrinkage="oas", target="diagonal")


class DiscriminantBase(StreamClassifier):
    """A classifier on a `ClassStream`, with a covariance from the subclass."""

    pooling: float
    priors: Any
    halflife: float | None
    n_components: int | None

    _learned: ClassVar[tuple[str, ...]] = (*StreamClassifier._learned, "_prior_classes")
    _allows_nan = True
    _state: ClassStream
    _prior_classes: np.ndarray | None = None  # see `find_prior_classes`

    def predict(self, X: ArrayLike) -> np.ndarray:
        # The base class's method, without the cost of normalizing the scores.
        config, rows = self._get_config(), self._check_rows(X)
        best = map_blocks(
            lambda block: self._compute_scores(block, config).argmax(axis=1),
            rows,
            width=len(self._labels),
        )
        return self.classes_[best]

    def _get_covariance_params(self) -> CovarianceParams:
        raise NotImplementedError

    @property
    def _max_components(self) -> int:
        return max(min(len(self._labels) - 1, self._state.n_features), 1)

    @property
    def _n_features_out(self) -> int:
        self._check_fitted()
        return self.n_components or self._max_components

    def _get_axes(self) -> Axes:
        """Return the axes of `transform`, with their fractions of the variance."""
        axes = self._get_model().get_axes(self._compute_priors(), self._labels.order)
        return axes.take_leading(self._n_features_out)

    def _joint_log_likelihood(self, X: ArrayLike) -> np.ndarray:
        config = self._get_config()
        return self._compute_scores(self._check_rows(X), config)

    def _compute_scores(self, rows: Rows, config: DiscriminantConfig) -> np.ndarray:
        scores, weights = compute_log_likelihoods(self._state, config, rows)
        priors = compute_priors(self.priors, weights, self._labels, self._prior_classes)
        scores += compute_log(priors)
        if n_declared := len(self._labels) - len(priors):
            scores = np.hstack([scores, np.full((len(scores), n_declared), -np.inf)])
        return scores.take(self._labels.order, axis=1)

    def _compute_log_proba(self, X: ArrayLike, **per_row: Any) -> np.ndarray:
        scores = self._joint_log_likelihood(X)
        scores -= scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    def _check_rows(self, X: ArrayLike) -> Rows:
        """Validate rows to score; the model finds infinity with the missing values."""
        return self._state.prepare_rows(check_rows(self, X, reset=False, finite=False))

    def _check_params(self) -> CovarianceParams:
        """Validate the parameters, and return those of the covariance."""
        check_number(self.pooling, "pooling", min_val=0, max_val=1)
        if self.halflife is not None:
            check_number(
                self.halflife, "halflife", min_val=0, include_boundaries="neither"
            )
        if self.n_components is not None:
            check_number(self.n_components, "n_components", Integral, min_val=1)
        check_priors(self.priors)
        params = self._get_covariance_params()
        if "_state" in self.__dict__:
            layout.check_layout(self._state, params, self.pooling, self.halflife)
        return params

    def _initialize_state(self, params: CovarianceParams, *, hashed: bool) -> None:
        """Create the state if there is none; raise if the classes are too many."""
        if "_state" not in self.__dict__:
            halflife = self.halflife and float(self.halflife)
            self._state = layout.make_empty_stream(
                self.n_features_in_, params, self.pooling, halflife, hashed=hashed
            )
        layout.check_class_count(self._state, len(self._labels))

    def _relabel(self, new_indices: np.ndarray, labels: Labels) -> None:
        """Map class i to ``new_indices[i]`` of `labels`; -1 drops it."""
        if (listed := check_priors(self.priors)) is not None:
            indices = find_prior_classes(listed, self._labels, self._prior_classes)
            self._prior_classes = (
                None if indices is None else np.append(new_indices, -1)[indices]
            )
        self._labels, self._state = labels, self._state.relabel(new_indices)

    def _get_config(self) -> DiscriminantConfig:
        self._check_fitted()
        params = self._check_params()
        rule, target = params.rule, params.target
        if target == "auto" and (rule not in UNBIASED_RULES or params.max_rank):
            target = "identity"
        rule = AUTOMATIC if params is DEFAULT_COVARIANCE else rule
        return DiscriminantConfig(float(self.pooling), rule, target)

    def _get_model(self) -> Model:
        config = self._get_config()
        return get_model(self._state, config)

    def _get_linear(self) -> LinearDiscriminant:
        model = self._get_model()
        if self.pooling != 1:
            raise AttributeError("Only pooling=1 gives a linear decision function.")
        return model.linear

    def _compute_priors(self) -> np.ndarray:
        self._check_fitted()
        weights = self._state.statistics.weights
        return compute_priors(self.priors, weights, self._labels, self._prior_classes)

    def _sort_classes(self, by_index: np.ndarray) -> np.ndarray:
        padded = pad_classes(by_index, len(self._labels), *by_index.shape[1:])
        return padded[self._labels.order]


@np.errstate(divide="ignore")
def compute_log(priors: np.ndarray) -> np.ndarray:
    return np.log(priors)
