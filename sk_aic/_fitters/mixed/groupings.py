"""The levels of all groupings side by side, and the precision matrix of their effects.

An effect is its grouping's standard deviation times a standard normal u. The largest grouping's
block of the matrix is diagonal and is eliminated first, so nothing grows as its levels squared.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from sk_aic._design.dataset import Grouping
from sk_aic._fitters.base import Effects
from sk_aic._types import Flags, Floats, Ints

_RIDGE = 1e-15  # relative. At a wild trial step, rounding could leave the matrix singular


class Groupings:
    def __init__(self, groupings: list[Grouping]) -> None:
        """The largest comes first."""
        self.names = [grouping.name for grouping in groupings]
        self.sizes = np.array([len(grouping.levels) for grouping in groupings])
        self.owner = np.repeat(np.arange(len(groupings)), self.sizes)
        self.n_levels, self.n_first = len(self.owner), int(self.sizes[0])
        self.n_further = self.n_levels - self.n_first
        self.starts = starts = self.sizes.cumsum() - self.sizes
        self.places = np.array([grouping.codes for grouping in groupings]) + starts[:, None]
        self._incidence = _ones_at(self.places, self.n_levels).T.tocsr()

    @property
    def boundaries(self) -> tuple[str, ...]:
        return tuple(f"zero variance of {name}" for name in self.names)

    @property
    def corners(self) -> Flags:
        """Where other peaks may be: with no variance large, with each in turn, and with all."""
        count = len(self.sizes)
        corners = np.vstack([np.zeros(count), np.eye(count), np.ones(count)])
        return np.unique(corners > 0, axis=0)

    def sums(self, values: Floats) -> Floats:
        """Along the last axis, from rows to levels."""
        flat = values.reshape(-1, values.shape[-1])
        return np.asarray(self._incidence @ flat.T).T.reshape(*values.shape[:-1], self.n_levels)

    def spread(self, effects: Floats) -> Floats:
        """The transpose of `sums`."""
        total = effects.take(self.places[0], axis=-1)
        for places in self.places[1:]:
            total += effects.take(places, axis=-1)
        return total

    def pair_sums(self, values: Floats) -> Floats:
        """Models × levels × the further groupings' levels, over the rows that have both."""
        if self.n_further == 0:
            return np.empty((len(values), self.n_levels, 0))
        return np.asarray(values @ self._pairs).reshape(len(values), self.n_levels, self.n_further)

    @cached_property
    def _pairs(self) -> csr_array:
        pairs = self.places[:, None] * self.n_further + self.places[1:] - self.n_first
        return _ones_at(pairs.reshape(-1, pairs.shape[2]), self.n_levels * self.n_further)


class Precision:
    """`M = I + Λ ZᵀWZ Λ` for many models. Λ has each level's standard deviation."""

    def __init__(self, groupings: Groupings, curvature: Floats, deviations: Floats) -> None:
        first = groupings.n_first
        self.groupings, self.deviations = groupings, deviations
        self.scales = deviations[:, groupings.owner]
        self.diagonal = 1 + deviations[:, :1] ** 2 * groupings.sums(curvature)[:, :first]
        cross = groupings.pair_sums(curvature)
        cross *= self.scales[:, :, None] * self.scales[:, None, first:]
        self.loadings = cross[:, :first] / self.diagonal[:, :, None]
        self.rest = cross[:, first:] - cross[:, :first].swapaxes(1, 2) @ self.loadings
        np.einsum("bii->bi", self.rest)[...] += 1 + _RIDGE * np.einsum("bii->bi", cross[:, first:])

    def log_determinant(self) -> Floats:
        return np.log(self.diagonal).sum(axis=1) + np.linalg.slogdet(self.rest)[1]

    def solve(self, values: Floats) -> Floats:
        """For models × anything × levels."""
        if self.groupings.n_further == 0:
            return values / self.diagonal[:, None]
        first, rest = np.split(values, [self.groupings.n_first], axis=2)
        further = np.linalg.solve(self.rest, (rest - first @ self.loadings).swapaxes(1, 2))
        first = first / self.diagonal[:, None] - (self.loadings @ further).swapaxes(1, 2)
        return np.concatenate([first, further.swapaxes(1, 2)], axis=2)

    def solve_one(self, values: Floats) -> Floats:
        """For models × levels."""
        return self.solve(values[:, None])[:, 0]

    def effects_of(self, residual: Floats) -> Floats:
        """Those that a Newton step from zero gives."""
        return self.scales * self.solve_one(self.scales * self.groupings.sums(residual))

    def leverages(self) -> Floats:
        """Models × groupings × rows: `M⁻¹ Λ z` at each of the row's own levels."""
        places, first = self.groupings.places, self.groupings.n_first
        inverse = np.linalg.inv(self.rest)
        edge = np.concatenate([-self.loadings @ inverse, inverse], axis=1)
        own = 1 / self.diagonal - (edge[:, :first] * self.loadings).sum(axis=2)
        result = np.zeros((len(own), *places.shape))
        result[:, 0] = (own * self.deviations[:, :1]).take(places[0], axis=1)
        for other in range(1, len(places)):
            entries = edge[:, places, places[other] - first]
            result += entries * self.deviations[:, other, None, None]
            result[:, other] += entries[:, 0] * self.deviations[:, :1]
        return result

    def effects(self, modes: Floats, weighted_columns: Floats) -> Effects:
        """From each model's u, and its columns times its curvature."""
        scales = self.scales[:, None]
        leanings = scales * self.solve(scales * self.groupings.sums(weighted_columns))
        root = np.linalg.inv(np.linalg.cholesky(self.rest)).swapaxes(1, 2)
        shared = np.concatenate([-self.loadings @ root, root], axis=1) * self.scales[:, :, None]
        variances = np.pad(
            self.deviations[:, :1] ** 2 / self.diagonal, [(0, 0), (0, self.groupings.n_further)]
        )
        return Effects(
            self.scales * modes, variances, shared, leanings.swapaxes(1, 2), self.deviations**2
        )


def _ones_at(places: Ints, width: int) -> csr_array:
    """A matrix with a row for each column of `places`."""
    count, n_rows = places.shape
    return csr_array(
        (np.ones(places.size), places.T.ravel(), count * np.arange(n_rows + 1)),
        shape=(n_rows, width),
    )
