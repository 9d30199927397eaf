"""For high-dimensional rows, each class's principal directions, tracked online.

With D the rows' deviations from their clusters' means and V the basis, the image
Y = D'DV is summed as rows arrive. Orthonormalizing Y is then a step of the power
method, and is done each time that the class's rows have doubled.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from .._base.record import Record
from .._stats.triangles import compute_whiteners
from .groups import slice_runs

MAX_RANK = 64
# The rank falls as classes multiply, so that all bases hold about this many numbers.
_MAX_BASIS_VALUES = 1_400_000
_MIN_RANK, _MAX_FULL_RANK_CLASSES = 4, 16
_MAX_CACHED_VALUES = 2**18


class Rotation(NamedTuple):
    """For some sorted classes, the matrices that map old coordinates to new ones."""

    class_indices: np.ndarray
    matrices: np.ndarray  # (len(class_indices), new_rank, old_rank)


@dataclass(frozen=True, eq=False)
class Bases(Record, saved_as="Bases"):
    """Orthonormal rows for each class, and their images under its covariance."""

    directions: np.ndarray  # (n_classes, rank, n_features)
    images: np.ndarray  # the same shape

    @classmethod
    def empty(cls, n_features: int) -> Self:
        rank = MAX_RANK if n_features > MAX_RANK else MAX_RANK * 3 // 4
        directions = np.empty((0, rank, n_features), np.float32)
        return cls(directions, directions)

    @property
    def rank(self) -> int:
        return self.directions.shape[1]

    def choose_rank(self, n_classes: int) -> int:
        rank, n_features = self.directions.shape[1:]
        if n_classes > _MAX_FULL_RANK_CLASSES:  # each cluster stores rank**2 numbers
            rank = min(rank, MAX_RANK * 3 // 4)
        while rank > _MIN_RANK and rank * n_classes * n_features > _MAX_BASIS_VALUES:
            rank = rank * 3 // 4 if rank % 3 else rank * 2 // 3
        return rank

    def project(self, rows: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
        """Return the coordinates of rows, sorted by class, in their classes' bases."""
        coordinates = np.empty((len(rows), self.rank), rows.dtype)
        for index, run in slice_runs(class_indices).items():
            np.matmul(rows[run], self.directions[index].T, out=coordinates[run])
        return coordinates

    def add_rows(
        self,
        deviations: np.ndarray,
        class_indices: np.ndarray,
        fractions: np.ndarray,
        has_doubled: np.ndarray,
    ) -> tuple[Self, Rotation, np.ndarray]:
        """Add rows, sorted by class, that have these `fractions` of their class.

        Also returns how the bases rotated, and the rows' coordinates in the new ones.
        """
        n_classes, n_old = len(has_doubled), len(self.images)
        rank = self.choose_rank(n_classes)
        fractions = fractions.astype(np.float32)[:, None]
        added = np.bincount(class_indices, fractions[:, 0], n_classes)
        retained: np.ndarray = 1 - added.astype(np.float32)[:n_old, None, None]
        images = np.zeros((n_classes, rank, self.images.shape[2]), np.float32)
        np.multiply(self.images[:, :rank], retained, images[:n_old])
        runs = slice_runs(class_indices)

        directions = self.directions
        rotating = np.flatnonzero(has_doubled | (rank < self.rank))
        matrices = np.zeros((len(rotating), rank, self.rank), np.float32)
        if len(rotating):
            directions = np.zeros_like(images)
            directions[:n_old] = self.directions[:, :rank]
            initial, iterates = directions[rotating], images[rotating]
            if (is_new := ~initial[:, 0].any(axis=1)).any():
                for index in np.flatnonzero(is_new).tolist():
                    run = runs.get(int(rotating[index]), slice(0))
                    rows = deviations[run][: 8 * rank]
                    initial[index, : len(rows[:rank])] = rows[:rank] @ rows.T @ rows
                initial[is_new] = orthonormalize(initial[is_new])
            for basis, image, index in zip(initial, iterates, rotating.tolist()):
                rows = deviations[run := runs.get(index, slice(0))]
                weighted: np.ndarray = rows @ basis.T * fractions[run]
                image += weighted.T @ rows
            directions[rotating] = rotated = orthonormalize(iterates)
            old = rotating[rotating < n_old]
            matrices[: len(old)] = rotated[: len(old)] @ self.directions[old].mT
            images[old] = matrices[: len(old), :, :rank] @ images[old]
        bases = type(self)(directions, images)
        coordinates = bases.project(deviations, class_indices)
        weighted = coordinates * fractions
        for index, run in runs.items():
            images[index] += weighted[run].T @ deviations[run]
        return bases, Rotation(rotating, matrices), coordinates

    def rescale(self, factors: np.ndarray) -> tuple[Self, Rotation]:
        """Multiply the features by `factors`."""
        factors = factors.astype(np.float32)
        stretched = self.directions * factors
        directions = orthonormalize(stretched)
        matrices = directions @ stretched.mT
        images = matrices @ (self.images * factors)
        rotation = Rotation(np.arange(len(images)), matrices)
        return type(self)(directions, images), rotation

    def relabel(
        self, new_indices: np.ndarray, weights: np.ndarray
    ) -> tuple[Self, Rotation]:
        """Give joined classes one basis; `weights` are those of the old classes."""
        old = np.flatnonzero((new_indices >= 0) & (weights > 0))
        old = old[np.argsort(-weights[old], kind="stable")]
        new, n_classes = new_indices[old], new_indices.max() + 1
        rank = self.choose_rank(n_classes)
        directions = np.zeros((n_classes, rank, self.images.shape[2]), np.float32)
        directions[new[::-1]] = self.directions[old[::-1], :rank]  # the heaviest's
        totals: np.ndarray = np.bincount(new, weights[old])
        fractions = (weights[old] / totals[new]).astype(np.float32)[:, None, None]

        def rotate_images() -> tuple[np.ndarray, np.ndarray]:
            matrices: np.ndarray = directions[new] @ self.directions[old].mT
            images = np.zeros_like(directions)
            np.add.at(images, new, fractions * matrices @ self.images[old])
            return matrices, images

        joined = np.flatnonzero(np.bincount(new) > 1)
        directions[joined] = orthonormalize(rotate_images()[1][joined])
        matrices, images = rotate_images()
        order = np.argsort(old)
        return type(self)(directions, images), Rotation(old[order], matrices[order])


def orthonormalize(stack: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span those of each matrix, in their order."""
    result, (_, rank, n_features) = np.empty_like(stack), stack.shape
    size = _MAX_CACHED_VALUES // (rank * n_features) + 1
    for start in range(0, len(stack), size):
        rows = stack[start : start + size].astype(np.float64)
        norms: np.ndarray = np.sqrt(np.vecdot(rows, rows).sum(axis=1))
        norms[norms == 0] = 1
        rows += norms[:, None, None] * _make_jitter(rank, n_features)
        result[start : start + size] = compute_whiteners(rows @ rows.mT) @ rows
    return result


@lru_cache(maxsize=4)
def _make_jitter(rank: int, n_features: int) -> np.ndarray:
    """Return noise that fills the directions which the rows so far do not span."""
    scale = 1e-5 / n_features**0.5
    return np.random.default_rng(0).normal(0, scale, (rank, n_features))
