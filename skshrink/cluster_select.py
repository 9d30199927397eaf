"""A network that is trained on, and gated by, online shrinkage clusters."""

from dataclasses import astuple, replace
from numbers import Integral
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._base import (
    Labels,
    Rows,
    atomic,
    atomic_fit,
    check_number,
    check_option,
    check_size,
    draw_seed,
    get_float_dtype,
    normalize_seed,
)
from ._base.batch import LabeledBatch
from ._base.blocks import to_array
from ._base.merging import check_same_settings, check_same_type, match_features
from ._cluster_select.attributes import (
    find_nearest_clusters,
    get_layers,
    get_losses,
    sample_rows,
)
from ._cluster_select.gated_network import MAX_OUTPUTS, GatedNetwork
from ._cluster_select.model import ClusterSelect
from ._covariance.params import CovarianceParams
from ._mixture import MixtureClassifier, MixtureConfig, MixtureStream, NetworkConfig
from ._mixture.classifier import (
    DEFAULT_COVARIANCE,
    MAX_CLUSTERS,
    check_mixture_size,
    make_cluster_rule,
    refits_if_read,
)
from ._mixture.exports import ExportedCluster, export_clusters
from ._mixture.shrinkage import ClusterRule
from ._stats import Gaussian, Spectrum, marginals
from .covariance import OnlineShrinkageCovariance, from_summary, nested_params

__all__ = ["ClusterSelectClassifier"]

_FIXED = ("max_clusters", "neurons_per_cluster", "metric", "gate", "halflife")
_get_plain_parameters = attrgetter(
    *_FIXED,
    "hidden_layer_sizes",
    "max_held_out",
    "n_active",
    "learning_rate_init",
    "batch_size",
    "max_iter",
)
# For gradient descent with clipped gradients; the soft gate's is for Adam.
_HARD_GATE_LEARNING_RATE = 2.0
_MAX_ADAM_LEARNING_RATE = 10
# Equation (31) has no determinant, so unequal intensities would bias the hard gate.
_HARD_GATE_RULE = ClusterRule(shrinkage=0.8, neighbor_power=1)


class ClusterSelectClassifier(MixtureClassifier):
    """Classify a stream in one pass, in any order, without forgetting.

    Each class keeps online clusters, and each cluster is an
    :class:`OnlineShrinkageCovariance` estimate. A neural network is trained on rows
    drawn from the clusters of all classes, so later classes do not overwrite earlier
    ones. It shortlists a row's classes, and their nearest clusters help to rank them.
    No task ids, boundaries, scaling or ``classes`` are needed, and NaN means missing.

    Read more in the :ref:`user guide <cluster_select>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256,)
        The width of each hidden layer of the dense network. Not used by the hard gate.

    max_clusters : int, default=768
        The budget over all labels, which bounds the model's size. When it is full, the
        label with most clusters merges its two closest. Every label keeps at least one.

    max_held_out : int, default=2048
        The most training rows that the model keeps, and saves, as its validation set:
        a sample of each class, and the latest rows. With 0 no training row outlives a
        call, but the model is less accurate on tables and has no `typicality`.

    class_weight : dict, "balanced" or None, default=None
        Multiplies the odds of each class; "balanced" divides them by the class's share
        of the stream. It applies when predicting, so it may change at any time.

    n_active : int, default=8
        The number of nearest clusters that fire for a row: their kernels, and their
        gated neurons. Each class's nearest cluster adds its kernel too.

    neurons_per_cluster : int, default=4
        Gated neurons of each cluster. They exist only after `fit`, or with the hard
        gate. With 0 there are none, and `gate` has no effect.

    metric : {"mahalanobis", "euclidean"}, default="mahalanobis"
        The distance from a row to a cluster.

    gate : {"soft", "hard"}, default="soft"
        With "soft", gated neurons are weighted by their cluster's responsibility for
        the row, and are combined with the dense network and the kernels. With "hard",
        as in the paper, the nearest clusters' neurons all fire alike and decide alone;
        that forgets more.

    covariance_estimator : OnlineShrinkageCovariance, default=None
        Its `shrinkage`, `target` and `max_rank` apply to each cluster's scaled rows.
        With ``target="diagonal"``, the intensity assumes that they are Gaussian.
        None stands for the paper's intensity, with the covariance of the cluster's
        neighbors as the target; with the hard gate, for an intensity of 0.8.

    halflife : float, default=None
        The number of rows after which a cluster's weight, which is its prior, has
        halved. The latest rows are then the validation set, and vote too. Set
        it where the same inputs may change label. None never forgets.

    learning_rate_init : float or "auto", default="auto"
        The step size. "auto" is 0.01 for Adam, which trains the soft gate's networks,
        and 2 for gradient descent with momentum, which trains the hard gate's.

    batch_size : int or "auto", default=200
        The number of rows in each step; "auto" is 200.

    max_iter : int, default=30
        The most epochs that `fit` trains each network for; not used by `partial_fit`.
        It stops once the validation loss no longer falls. The soft gate's neurons get
        at most 6 epochs, and the clusters one pass.

    random_state : int, RandomState instance or None, default=None
        Seeds the clusters and the networks, when learning starts, and `sample`.

    verbose : bool, default=False
        Whether `fit` shows progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.

    clusters_ : list of OnlineShrinkageCovariance
        The estimates that prediction uses, in the scale of the input; it adds one
        shared ridge to them. Built anew on each access.

    cluster_labels_ : ndarray of shape (n_clusters,)
        The label of each of `clusters_`.

    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's fraction of the distances between rows. It includes the fitted
        weights, which mute irrelevant features. Where none is found, it follows
        the features' scaled variances.

    coefs_ : list of ndarray
        The weights of each layer of the dense network, for unscaled rows, with ReLU
        between the layers and an output for each of `classes_`. With the hard gate,
        those of the gated neurons, which read a row's scaled offset from their
        cluster's mean.

    intercepts_ : list of ndarray
        The intercepts of the same layers.

    network_weight_ : float
        The factor on that network's logits. With the soft gate it is fitted on the
        validation set.

    loss_curve_ : list of float
        That network's training loss in each epoch. In a stream, the dense network is
        retrained as the rows grow in number, each time for more epochs.

    loss_ : float
        The last of `loss_curve_`.

    n_iter_ : int
        The length of `loss_curve_`.

    n_features_in_ : int
        The number of features seen during fitting.

    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    See Also
    --------
    PCPClassifier : Never changes a finished task's predictions.
    OnlineDiscriminantAnalysis : One Gaussian a class; smaller and faster.

    References
    ----------
    T. Lancewicki, B. Goodrich and I. Arel, "Sequential Covariance-Matrix Estimation
    with Application to Mitigating Catastrophic Forgetting", 2015.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import train_test_split
    >>> from skshrink import ClusterSelectClassifier
    >>> X, X_test, y, y_test = train_test_split(
    ...     *load_digits(return_X_y=True), random_state=0
    ... )
    >>> model = ClusterSelectClassifier(random_state=0)
    >>> for digit in range(10):
    ...     model = model.partial_fit(X[y == digit], y[y == digit])
    >>> model.score(X_test, y_test) > 0.97
    True
    """

    _learned = (*MixtureClassifier._learned, "_valid")
    _state: ClusterSelect
    _valid: tuple[Any, ...] = ()  # the plain parameters when they were last checked

    def __init__(
        self,
        *,
        hidden_layer_sizes: Any = (256,),
        max_clusters: int = MAX_CLUSTERS,
        max_held_out: int = 2048,
        class_weight: dict[Any, float] | str | None = None,
        n_active: int = 8,
        neurons_per_cluster: int = 4,
        metric: str = "mahalanobis",
        gate: str = "soft",
        covariance_estimator: OnlineShrinkageCovariance | None = None,
        halflife: float | None = None,
        learning_rate_init: float | str = "auto",
        batch_size: int | str = 200,
        max_iter: int = 30,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_clusters = max_clusters
        self.max_held_out = max_held_out
        self.class_weight = class_weight
        self.n_active = n_active
        self.neurons_per_cluster = neurons_per_cluster
        self.metric = metric
        self.gate = gate
        self.covariance_estimator = covariance_estimator
        self.halflife = halflife
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Start again, and learn from all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. With `halflife`, the oldest come first.

        y : array-like of shape (n_samples,)
            Their labels.

        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The fitted estimator, which `partial_fit` can go on from.
        """
        self._reset()
        state, batch = self._validate_call(X, y, sample_weight)
        self._check_class_weight_keys()
        batch = LabeledBatch.view(batch.rows, batch.class_indices, batch.weights)
        if self.halflife is None:
            batch = batch.canonicalize()
        reporter = self._reporter.add_converter(lambda state: {"_state": state})
        arguments = self._network_config, self.neurons_per_cluster, self.max_iter
        self._state = state.fit(batch, *arguments, reporter)
        return self

    @atomic_fit
    @refits_if_read
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch, which may bring new labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        y : array-like of shape (n_samples,)
            Their labels.

        classes : array-like of shape (n_classes,), default=None
            Labels to list in `classes_` even before they have rows. Never required.

        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The updated estimator.
        """
        state, batch = self._validate_call(X, y, sample_weight, classes)
        if len(batch):
            self._state = state.learn(batch, self._network_config)
        return self

    @atomic
    @refits_if_read
    def merge(self, other: Self) -> Self:
        """Take in all that another estimator has learned, within this one's budget.

        Parameters
        ----------
        other : ClusterSelectClassifier
            It may know other classes, and is left unchanged. It must have the same
            `neurons_per_cluster`, `metric`, `gate` and `covariance_estimator`, and
            neither may have a `halflife`.

        Returns
        -------
        self : object
            The estimator of both sets of rows. Either may have been unfitted.
        """
        check_same_type(self, other)
        self._check_parameters()
        if self.halflife is not None:
            raise ValueError(
                f"merge requires halflife=None, got halflife={self.halflife!r}: the "
                f"two estimators' sample ages are not comparable."
            )
        if not other.__sklearn_is_fitted__():
            return self
        free = ("max_clusters", "random_state")
        fixed = {k: v for k, v in self._get_fixed_parameters().items() if k not in free}
        check_same_settings(fixed, other._state.initial_params)
        first, mixture = not self.__sklearn_is_fitted__(), other._stream.mixture
        match_features(self, other)
        if first:
            self._labels, self._hashed_width = Labels.empty(), other._hashed_width
            self._state = self._make_empty_state(
                len(mixture.scaler.scale), mixture.dtype
            )
        elif self._hashed_width != other._hashed_width:
            raise ValueError(
                "Cannot merge an estimator that hashed its wide sparse rows with one "
                "that got dense rows. Give both the same kind of rows."
            )
        self._labels, class_indices = self._labels.encode(
            other._labels.by_index, "other"
        )
        self._state = self._state.merge(other._state, class_indices).refresh(
            self._network_config
        )
        return self

    @atomic
    @refits_if_read
    def drop_classes(self, labels: ArrayLike) -> Self:
        """Forget classes: their clusters and every row that is kept.

        The dense network is trained anew, from the other classes' clusters.

        Parameters
        ----------
        labels : array-like of shape (n_labels,)
            The labels to remove from `classes_`. They may be learned again later.

        Returns
        -------
        self : object
            The estimator of the other classes.
        """
        self._check_fitted()
        self._labels, new_indices = self._labels.drop(labels)
        if (new_indices[np.flatnonzero(self._stream.n_rows)] < 0).all():
            raise ValueError("Cannot drop every class that has had a row.")
        self._relabel(new_indices)
        return self

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the clusters, each in proportion to its weight.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in the scale of the input and in the order of `clusters_`.

        y : ndarray of shape (n_samples,)
            Their labels.
        """
        self._check_fitted()
        check_number(n_samples, "n_samples", Integral, min_val=1)
        n_bytes = 8 * n_samples * self._stream.mixture.clusters.n_features
        check_size(n_bytes, f"n_samples={n_samples:,} rows", "Draw fewer at a time.")
        rng = np.random.default_rng(draw_seed(self.random_state))
        rows, class_indices = sample_rows(self._stream.complete_scorer, n_samples, rng)
        return rows, self._labels.by_index[class_indices]

    def apply(self, X: ArrayLike) -> np.ndarray:
        """Find each row's nearest cluster, by the distance that prediction uses.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into `clusters_` and `cluster_labels_`.
        """
        rows = self._validate_for_prediction(X)
        return find_nearest_clusters(self._stream, rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._state = self._state.complete_migration(self._network_config)

    @property
    def _stream(self) -> MixtureStream:
        return self._state.stream

    def _relabel(self, new_indices: np.ndarray) -> None:
        self._state = self._state.relabel(new_indices).refresh(self._network_config)

    def _compute_logits(self, block: Rows) -> np.ndarray:
        if type(self.n_active) is not int or self.n_active < 1:
            check_number(self.n_active, "n_active", Integral, min_val=1)
        logits = self._state.compute_logits(block, self.n_active)
        return self._apply_class_weight(
            logits, self._stream.scorer.clusters.class_weights
        )

    def _validate_call(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[ClusterSelect, LabeledBatch]:
        """Return the state to continue from, and the rows that have any weight."""
        self._check_parameters()
        n_known = len(self._labels) if "_labels" in self.__dict__ else 0
        batch = LabeledBatch(*self._check_batch(X, y, sample_weight, classes))
        if len(self._labels) > n_known:
            self._check_size(batch.n_features)
        if not n_known:
            state = self._make_empty_state(
                batch.n_features, get_float_dtype(batch.rows)
            )
        else:
            state = self._state
            stream = state.stream.with_max_held_out(self.max_held_out)
            state = state if stream is state.stream else replace(state, stream=stream)
        return state, batch if sample_weight is None else batch.drop_zero_weights()

    def _check_parameters(self) -> None:
        self._check_class_weight()
        initial = self._state.initial_params if "_state" in self.__dict__ else None
        if (
            initial
            and type(self.hidden_layer_sizes) is tuple
            and _get_plain_parameters(self) == self._valid
            and self.random_state is initial["random_state"]
            and self.covariance_estimator is None
            and initial["covariance_estimator__target"] == DEFAULT_COVARIANCE.target
        ):
            return  # the checks below take longer than learning a row does
        for name in ("max_clusters", "n_active", "max_iter"):
            check_number(getattr(self, name), name, Integral, min_val=1)
        for name in ("max_held_out", "neurons_per_cluster"):
            check_number(getattr(self, name), name, Integral, min_val=0)
        check_option(self.metric, "metric", ("mahalanobis", "euclidean"))
        check_option(self.gate, "gate", ("soft", "hard"))
        config = self._network_config
        for size in config.hidden_layer_sizes:
            check_number(size, "hidden_layer_sizes", Integral, min_val=1)
        check_number(config.batch_size, "batch_size", Integral, min_val=1)
        positive: dict[str, Any] = {"min_val": 0, "include_boundaries": "neither"}
        check_number(config.learning_rate, "learning_rate_init", **positive)
        if self.gate == "soft" and config.learning_rate > _MAX_ADAM_LEARNING_RATE:
            # In a stream the network trains when it is read: too late to raise.
            raise ValueError(
                f"learning_rate_init must be at most {_MAX_ADAM_LEARNING_RATE} with "
                f"the soft gate, or training diverges; got {config.learning_rate!r}."
            )
        if self.halflife is not None:
            check_number(self.halflife, "halflife", **positive)
        self._check_unchanged(initial or {}, self._get_fixed_parameters())
        is_comparable = type(self.hidden_layer_sizes) is tuple
        self._valid = _get_plain_parameters(self) if is_comparable else ()

    @property
    def _network_config(self) -> NetworkConfig:
        sizes = self.hidden_layer_sizes
        rate: Any = self.learning_rate_init
        batch_size: Any = self.batch_size
        if rate == "auto":
            is_hard = self.gate == "hard" and self.neurons_per_cluster
            rate = _HARD_GATE_LEARNING_RATE if is_hard else NetworkConfig.learning_rate
        return NetworkConfig(
            self.n_active,
            tuple(sizes) if np.iterable(sizes) else (sizes,),
            rate,
            NetworkConfig.batch_size if batch_size == "auto" else batch_size,
        )

    @property
    def _covariance(self) -> CovarianceParams:
        return nested_params(self.covariance_estimator, DEFAULT_COVARIANCE)

    def _get_fixed_parameters(self) -> dict[str, Any]:
        fixed = self._covariance.get_nested_params()
        fixed["random_state"] = normalize_seed(self.random_state)
        return fixed | {name: getattr(self, name) for name in _FIXED}

    def _check_size(self, n_features: int) -> None:
        n_clusters = max(self.max_clusters, len(self._labels))
        n_neurons = self.neurons_per_cluster * n_clusters
        sizes = np.array([256, *self._network_config.hidden_layer_sizes, 256], float)
        check_size(
            4 * n_neurons * (n_features + MAX_OUTPUTS) + 32 * sizes[:-1] @ sizes[1:],
            f"hidden_layer_sizes={self.hidden_layer_sizes!r}, with {n_neurons:,} gated "
            f"neurons for {n_features:,} features,",
            "Lower it, max_clusters or neurons_per_cluster, or reduce the features.",
        )
        check_mixture_size(n_features, n_clusters, self.max_held_out)

    def _make_empty_state(self, n_features: int, dtype: np.dtype) -> ClusterSelect:
        hard, rule = self.gate == "hard", make_cluster_rule(self._covariance)
        has_hard_gate = hard and self.neurons_per_cluster
        if has_hard_gate and self.covariance_estimator is None:
            rule = _HARD_GATE_RULE
        config = MixtureConfig(
            int(self.max_clusters),
            int(self.max_held_out),
            self.metric == "euclidean",
            None if self.halflife is None else float(self.halflife),
            rule,
            draw_seed(self.random_state),
            is_calibrated=not has_hard_gate,
        )
        stream, gated = MixtureStream.empty(config, n_features, dtype), None
        if has_hard_gate:
            gated = GatedNetwork.empty(
                self.neurons_per_cluster, n_features, stream.mixture.dtype
            )
        return ClusterSelect(stream, gated, hard, self._get_fixed_parameters())

    @property
    def clusters_(self) -> list[OnlineShrinkageCovariance]:
        self._check_fitted()
        return [
            _ClusterEstimate._from_export(each)
            for each in export_clusters(self._stream.complete_scorer)
        ]

    @property
    def cluster_labels_(self) -> np.ndarray:
        self._check_fitted()
        clusters = self._stream.complete_scorer.clusters
        return self._labels.by_index[clusters.class_indices]

    @property
    def coefs_(self) -> list[np.ndarray]:
        self._check_fitted()
        return get_layers(self._state, self._labels.order)[0]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        self._check_fitted()
        return get_layers(self._state, self._labels.order)[1]

    @property
    def network_weight_(self) -> float:
        self._check_fitted()
        if self._state.uses_hard_gate:
            return 1.0
        return self._stream.scorer.calibration.final.weights["network"]

    @property
    def loss_curve_(self) -> list[float]:
        self._check_fitted()
        return list(get_losses(self._state))

    @property
    def loss_(self) -> float:
        return (self.loss_curve_ or [np.nan])[-1]

    @property
    def n_iter_(self) -> int:
        return len(self.loss_curve_)


class _ClusterEstimate(OnlineShrinkageCovariance):
    """One of ``ClusterSelectClassifier.clusters_``.

    The classifier shrinks a cluster in its own scale and basis, and the rule would give
    another result in those of the input. So this estimator reports the classifier's
    estimate, until it learns more or its `shrinkage` is changed.
    """

    _learned = (*OnlineShrinkageCovariance._learned, "_exported")
    _exported: tuple[Any, ...] = ()  # the fields of a `Gaussian`, as built-in types

    @classmethod
    def _from_export(cls, cluster: ExportedCluster) -> Self:
        params, stats, estimate = cluster
        fitted = cls()
        fitted.__dict__.update(vars(from_summary(params, stats)), _max_recent=0)
        assert isinstance(estimate.matrix, Spectrum)
        spectrum = astuple(estimate.matrix)
        fitted._exported = estimate.mean, spectrum, estimate.intensity, estimate.scale
        return fitted

    @property
    def _is_exported(self) -> bool:
        return bool(self._exported) and self.shrinkage == self._checked[0]

    def _store(self, *args: Any) -> None:
        super()._store(*args)
        self.__dict__.pop("_exported", None)

    def _get_estimate(self) -> Gaussian:
        if not self._is_exported:
            return super()._get_estimate()
        mean, spectrum, *others = self._exported
        return Gaussian(mean, Spectrum(*spectrum), *others)

    def _compute_distances(self, rows: Rows) -> np.ndarray:
        return marginals.compute_distances(self._get_estimate(), to_array(rows))

    def _compute_log_densities(self, rows: Rows) -> np.ndarray:
        return marginals.compute_log_densities(self._get_estimate(), to_array(rows))

    def _compute_total_score(self, rows: Rows) -> float:
        return float(self._compute_log_densities(rows).sum())
