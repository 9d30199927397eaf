"""The neurons that belong to the clusters, which follow them as they change."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.callbacks import NULL_REPORTER, Reporter
from .._base.record import Record
from .._mixture import Measurement
from .._mixture.clusters import Clusters
from .._mixture.mixture import Mixture
from .._mixture.projection import Projection
from .._nn import Parameters, Schedule, clip_norm, train
from .._stats.scaling import MAX_ABS_VALUE
from .gated_layer import compute_loss_and_gradients, compute_outputs
from .gates import Gates, compute_radius

#: With more classes than this, several share an output, so that size stays linear.
MAX_OUTPUTS = 64
# With few clusters, each gets the gradient of most rows, and steps would be too long.
_MAX_GRADIENT_NORM = 0.1
# A cluster's neurons take full steps until it holds the rows of so many batches.
_FULL_RATE_BATCHES = 12
_PRIOR_PRECISION = 1.0


@dataclass(frozen=True, eq=False)
class GatedNetwork(Record, saved_as="GatedNetwork"):
    """One hidden layer, with neurons for each cluster in the sorted `ids`.

    Its inputs are the outputs of `projection`, or else unscaled rows over `scale`.
    """

    ids: np.ndarray
    parameters: tuple[np.ndarray, ...]  # as `compute_outputs` takes them
    output_indices: np.ndarray  # (n_classes,)
    scale: np.ndarray
    projection: Projection | None = None

    @classmethod
    def empty(
        cls,
        n_neurons: int,
        n_inputs: int,
        dtype: np.dtype,
        projection: Projection | None = None,
    ) -> Self:
        shapes = [(0, n_neurons, n_inputs), (0, n_neurons), (0, n_neurons, 0)]
        parameters = tuple(np.empty(shape, dtype) for shape in shapes)
        indices = np.empty(0, np.intp)
        return cls(indices, parameters, indices, np.ones(n_inputs), projection)

    @property
    def n_outputs(self) -> int:
        return self.parameters[2].shape[2]

    def get_parameters(self, ids: np.ndarray) -> list[np.ndarray]:
        """Return each of `parameters` with a row for each neuron of these clusters."""
        _, positions, own = np.intersect1d(ids, self.ids, return_indices=True)
        arrays = []
        for stored in self.parameters:
            array = np.zeros((len(ids), *stored.shape[1:]), stored.dtype)
            array[positions] = stored[own]
            arrays.append(array.reshape(len(ids) * stored.shape[1], *stored.shape[2:]))
        return arrays

    def add_classes(self, n_classes: int) -> Self:
        """Give outputs to the classes below `n_classes` that have none."""
        width = max(self.n_outputs, min(n_classes, MAX_OUTPUTS))
        usage = np.bincount(self.output_indices, minlength=width)
        new = np.resize(
            np.argsort(usage, kind="stable"),
            max(n_classes - len(self.output_indices), 0),
        )
        *hidden, output_weights = self.parameters
        output_weights = np.pad(
            output_weights, [(0, 0), (0, 0), (0, width - self.n_outputs)]
        )
        output_indices = np.append(self.output_indices, new)
        return replace(
            self, parameters=(*hidden, output_weights), output_indices=output_indices
        )

    def follow(self, mixture: Mixture, rng: np.random.Generator) -> Self:
        """Give new clusters neurons, drop those of merged ones, and add new classes."""
        clusters = mixture.clusters
        kept = self.prune(clusters).add_classes(len(mixture.n_rows))
        if self.projection is None:  # a neuron's input is then about a unit vector
            kept = kept._rescale(mixture.scaler.scale * compute_radius(clusters))
        new_ids = np.setdiff1d(clusters.ids, kept.ids)
        input_weights, biases, output_weights = kept.parameters
        shape = len(new_ids), *input_weights.shape[1:]
        parameters = (
            np.concatenate([input_weights, rng.standard_normal(shape, biases.dtype)]),
            np.pad(biases, [(0, len(new_ids)), (0, 0)], constant_values=0.5),
            np.pad(output_weights, [(0, len(new_ids)), (0, 0), (0, 0)]),
        )
        ids = np.append(kept.ids, new_ids)
        return replace(kept, ids=ids, parameters=parameters)._take(np.argsort(ids))

    def prune(self, clusters: Clusters) -> Self:
        """Drop the neurons of clusters that no longer exist."""
        return self._take(np.isin(self.ids, clusters.ids))

    def relabel(self, new_indices: np.ndarray, layout: Self | None = None) -> Self:
        """Map class indices, and give each class the output that it has in `layout`."""
        old = np.flatnonzero(new_indices[: len(self.output_indices)] >= 0)
        new: np.ndarray = new_indices[old]
        if layout is None:
            layout = self.empty(0, 0, np.dtype(float)).add_classes(
                new.max(initial=-1) + 1
            )
        input_weights, biases, output_weights = self.parameters
        moved = np.full(
            (*biases.shape, layout.n_outputs), -np.inf, output_weights.dtype
        )
        sources: list[int] = self.output_indices[old].tolist()
        for source, index in set(zip(sources, layout.output_indices[new].tolist())):
            column: np.ndarray = moved[:, :, index]
            values: np.ndarray = output_weights[:, :, source]
            np.maximum(column, values, out=column)
        moved[np.isinf(moved)] = 0
        parameters = input_weights, biases, moved
        return replace(
            self, parameters=parameters, output_indices=layout.output_indices
        )

    def merge(self, other: Self, class_indices: np.ndarray, first_id: int) -> Self:
        """Add the neurons of `other`, whose ids count from `first_id` here."""
        grown = self.add_classes(class_indices.max() + 1)
        grown = grown if len(grown.ids) else replace(grown, scale=other.scale)
        other = other._rescale(grown.scale).relabel(class_indices, grown)
        pairs = zip(grown.parameters, other.parameters)
        parameters = tuple(np.concatenate(pair, dtype=pair[0].dtype) for pair in pairs)
        return replace(
            grown, ids=np.append(self.ids, other.ids + first_id), parameters=parameters
        )

    def compute_inputs(self, mixture: Mixture, prepared: np.ndarray) -> np.ndarray:
        if self.projection is not None:
            matrix, _ = self.projection.adapt_to(mixture.scaler, mixture.dtype)
            return prepared @ (matrix / len(self.scale) ** 0.5)
        limit = MAX_ABS_VALUE / compute_radius(mixture.clusters)
        factors: np.ndarray = np.minimum(mixture.scaler.scale / self.scale, limit)
        return prepared * factors.astype(mixture.dtype)

    def compute_scores(
        self, measurement: Measurement, *, n_active: int, hard: bool
    ) -> np.ndarray:
        """Return the outputs as (n_classes, n_rows)."""
        mixture = measurement.scorer.mixture
        gates = Gates.select(measurement, n_active, hard=hard)
        clusters, n_rows = mixture.clusters, len(gates.ids)
        scores = np.zeros((len(clusters.n_rows), n_rows), mixture.dtype)
        indices, centers = self._find_clusters(mixture, gates.ids)
        if len(indices):
            active = self._take(indices)
            inputs = self.compute_inputs(mixture, measurement.prepared)
            values = gates.to_dense(active.ids, slice(None))
            outputs = compute_outputs(active.parameters, inputs, centers, values)[0].T
            columns: np.ndarray = self.output_indices[: len(scores)]
            scores[: len(columns)] = outputs.take(columns, axis=0)
            if not hard:  # a class that came after training ties with the best
                scores[len(self.output_indices) :] = outputs.max(axis=0)
        if len(self.output_indices) > self.n_outputs:
            # A shared output stands for its classes that have an active cluster.
            order = np.argsort(clusters.ids)
            is_near = np.zeros(scores.shape, dtype=bool)
            nearest = order[np.searchsorted(clusters.ids, gates.ids, sorter=order)]
            is_near[clusters.class_indices[nearest].T, np.arange(n_rows)] = True
            scores = np.where(is_near, scores, scores.min(axis=0))
        return scores

    def train(
        self,
        mixture: Mixture,
        batch: LabeledBatch,
        gates: Gates,
        offsets: np.ndarray,
        schedule: Schedule,
        rng: np.random.Generator,
        validation: np.ndarray | None = None,
        reporter: Reporter = NULL_REPORTER,
    ) -> tuple[Self, tuple[float, ...]]:
        """Train on a `batch` of inputs, less the rows `validation`, which stop it.

        `offsets`, by output, are added to the logits. Neurons that never fire stay.
        """
        indices, centers = self._find_clusters(mixture, gates.ids)
        if not len(indices):
            return self, ()
        active, targets = self._take(indices), self.output_indices[batch.class_indices]
        weights = batch.weights / batch.weights.mean()
        # A prior on the output weights, without which a few rows give extreme logits.
        decay = _PRIOR_PRECISION / int(mixture.n_rows.sum())
        rates = active._compute_rates(mixture.clusters, len(batch))

        def objective(
            parameters: Parameters, rows: np.ndarray
        ) -> tuple[float, Parameters]:
            values = gates.to_dense(active.ids, rows)
            loss, gradients = compute_loss_and_gradients(
                parameters,
                batch.rows[rows],
                centers,
                values,
                offsets,
                targets[rows],
                weights[rows],
            )
            gradients[2] += decay * parameters[2]
            for gradient in clip_norm(gradients, _MAX_GRADIENT_NORM):
                np.multiply(gradient.T, rates, out=gradient.T)
            return loss, gradients

        def insert(trained: Parameters) -> tuple[np.ndarray, ...]:
            parameters = tuple(map(np.array, self.parameters))
            for whole, part in zip(parameters, trained):
                whole[indices] = part
            return parameters

        result = train(
            active.parameters,
            objective,
            np.setdiff1d(
                np.arange(len(batch)), () if validation is None else validation
            ),
            schedule,
            rng,
            validation_loss=None
            if validation is None
            else lambda p: objective(p, validation)[0],
            reporter=reporter.add_converter(
                lambda p: replace(self, parameters=insert(p))
            ),
            loop_name="gated neurons",
        )
        return replace(self, parameters=insert(result.parameters)), result.losses

    def _compute_rates(self, clusters: Clusters, n_rows: int) -> np.ndarray:
        """Return a factor on each cluster's steps, for a batch of `n_rows`.

        It falls as 1 / n, as the steps of its mean do, or later rows that fire an old
        cluster would overwrite its neurons.
        """
        order = np.argsort(clusters.ids)
        indices = order[np.searchsorted(clusters.ids, self.ids, sorter=order)]
        sizes: np.ndarray = 1 / clusters.inverse_effective_sizes[indices]
        return np.minimum(_FULL_RATE_BATCHES * n_rows / len(clusters) / sizes, 1)

    def _take(self, selector: np.ndarray) -> Self:
        parameters = tuple(array[selector] for array in self.parameters)
        return replace(self, ids=self.ids[selector], parameters=parameters)

    def _rescale(self, scale: np.ndarray) -> Self:
        """Change the inputs' scale. The outputs stay, unless the change is large."""
        input_weights, *others = self.parameters
        log_ratios: np.ndarray = np.log(scale) - np.log(self.scale)
        growth = np.exp(np.minimum(log_ratios, 1)).astype(input_weights.dtype)
        return replace(self, parameters=(input_weights * growth, *others), scale=scale)

    def _find_clusters(
        self, mixture: Mixture, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the projected mean of each of `ids` that has neurons."""
        clusters = mixture.clusters
        shared, own, indices = np.intersect1d(
            self.ids, clusters.ids, return_indices=True
        )
        is_active = np.isin(shared, ids)
        return own[is_active], self.compute_inputs(
            mixture, clusters.means[indices[is_active]]
        )
