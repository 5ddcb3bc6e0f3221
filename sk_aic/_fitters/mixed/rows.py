"""A linear mixed model as weighted least squares on a few rows, whatever the number of data rows.

A grouping's θ is the residual variance over its own. The largest grouping leaves the deviations
from its means, and its means with the weights `mθ / (m + θ)` for m observations. Each further
effect is a column, with a prior row of weight θ. Only the weights depend on θ.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._fitters.mixed.groupings import Groupings
from sk_aic._linalg.reduction import row_spans
from sk_aic._linalg.tolerances import DEFICIENT_TOLERANCE
from sk_aic._types import Flags, Floats, Ints

_CLOSE_FIT = 1e-4  # a smaller share of y left within the groups moves the range of θ down with it
_LEAST_SHARE = 1e-16  # ... as far as this, where a fit is exact to the digits of y


class Curve(NamedTuple):
    """Of `n log(rss) + log det V` in log θ; `slope` and `bend` as in `InExtras`."""

    value: Floats
    slope: Floats
    bend: Floats


class MixedRows:
    def __init__(
        self, columns: Floats, weights: Floats, groupings: Groupings, n: float, floor: float
    ) -> None:
        """`columns` has ones, then the geometry's, then y. An rss under `floor` is rounding."""
        self.groupings, self.n, self.floor, further = groupings, n, floor, groupings.n_further
        masses = groupings.sums(weights)[: groupings.n_first]
        sums = [groupings.pair_sums(weights[None])[0], groupings.sums(columns * weights).T]
        means = np.hstack(sums)[: groupings.n_first] / masses[:, None]
        within = _within(columns, weights, groupings, means)
        self.free, self.free_df = _beyond_effects(within, weights, groupings)
        self.variation = float((self.free[:, -1] ** 2).sum())
        # θ and the masses are in this unit of weight.
        share = within[-1, -1] ** 2 if self.free_df >= len(columns) else self.variation
        self.may_fit_exactly = share < _CLOSE_FIT or self.free_df < len(columns)
        share = max(share, _LEAST_SHARE)
        self.unit = weights.mean() * min(share / _CLOSE_FIT, 1.0)
        masses, means = masses / self.unit, means * np.sqrt(self.unit)
        self.masses, self.counts = np.unique(masses, return_counts=True)
        # Groups of one mass share their weight, so they too reduce to a triangle.
        alike = np.split(means[np.argsort(masses, kind="stable")], self.counts.cumsum()[:-1])
        between = [
            np.linalg.qr(rows, mode="r") if len(rows) > rows.shape[1] else rows for rows in alike
        ]
        # The priors come first: reflections need the heaviest rows there.
        priors = np.sqrt(self.unit) * np.eye(further, means.shape[1])
        self.matrix = np.vstack([priors, *between, within]).T.copy()
        self.row_masses = np.repeat([np.inf, *self.masses], [further, *map(len, between)])
        self.row_owner = np.zeros(len(self.row_masses), dtype=int)
        self.row_owner[:further] = groupings.owner[groupings.n_first :]

    def are_saturated(self, active: Flags) -> Flags:
        """Whether these columns and the effects fit any y, with no bound on the likelihood."""
        is_wide, columns = active.sum(axis=1) >= self.free_df, self.free[:, 1:-1]
        for row in np.flatnonzero(is_wide):
            values = np.linalg.svd(columns[:, active[row]], compute_uv=False)
            is_wide[row] = np.count_nonzero(values > DEFICIENT_TOLERANCE) >= self.free_df
        return is_wide

    def known(self, log_theta: Floats) -> Floats:
        """The largest grouping's part of log det V."""
        return np.log1p(self.masses * np.exp(-log_theta)[:, None]) @ self.counts

    def triangles(self, order: Ints, log_theta: Floats) -> Floats:
        """Over each model's columns, without the further effects, which are projected out."""
        further = self.groupings.n_further
        whole = np.asarray(np.linalg.qr(self._weighted(order, log_theta), mode="r"))
        return whole[:, further:, further:]

    def curve(self, order: Ints, log_theta: Floats) -> Curve:
        """With `a` the derivative of a row's log weight, everything follows from `Qᵀ diag(a) Q`."""
        further, sizes, count = self.groupings.n_further, self.groupings.sizes, len(self.row_masses)
        q, r = np.linalg.qr(self._weighted(order, log_theta))
        pivots, q = np.einsum("bii->bi", r) ** 2, q[:, :count]
        value = self.n * np.log(np.maximum(pivots[:, -1], self.floor))
        value += np.log(pivots[:, :further] / self.unit).sum(axis=1)
        value += self.known(log_theta[:, 0]) - log_theta[:, 1:] @ sizes[1:]

        is_owner = self.row_owner == np.arange(len(sizes))[:, None]
        shares, of_effects = self._shares(log_theta)[:, None] * is_owner, q[:, None, :, :further]
        with_y = (shares * q[:, None, :, -1]) @ q
        blocks = (shares[:, :, None] * of_effects.swapaxes(2, 3)) @ of_effects
        pull = self.n * q[:, None, :, -1] ** 2 + (of_effects**2).sum(axis=3)
        gradient, own = (shares * pull).sum(axis=2), (shares * (2 * shares - 1) * pull).sum(axis=2)
        hessian = -self.n * (
            2 * with_y @ with_y.swapaxes(1, 2) - with_y[:, :, -1:] * with_y[:, None, :, -1]
        )
        hessian -= np.einsum("bgij,bhij->bgh", blocks, blocks)
        first = self.masses / (self.masses + np.exp(log_theta[:, :1]))
        gradient -= np.column_stack([first @ self.counts, np.tile(sizes[1:], (len(order), 1))])
        own[:, 0] += (first * (1 - first)) @ self.counts
        np.einsum("bgg->bg", hessian)[...] += own
        is_exact = pivots[:, -1:] <= self.floor
        return Curve(value, np.where(is_exact, 0.0, -gradient / 2), hessian / 2)

    def _shares(self, log_theta: Floats) -> Floats:
        return 1 / (1 + np.exp(log_theta)[:, self.row_owner] / self.row_masses)

    def _weighted(self, order: Ints, log_theta: Floats) -> Floats:
        further = self.groupings.n_further
        effects = np.tile(np.arange(further), (len(order), 1))
        stacked = self.matrix[np.hstack([effects, order + further])]
        weights = np.exp(log_theta)[:, self.row_owner] * self._shares(log_theta)
        stacked[:, :, : weights.shape[1]] *= np.sqrt(weights)[:, None]
        return stacked.swapaxes(1, 2)


def _within(columns: Floats, weights: Floats, groupings: Groupings, means: Floats) -> Floats:
    """The triangular factor of the deviations from the largest grouping's means."""
    triangle, further = np.zeros((means.shape[1], means.shape[1])), groupings.n_further
    for span in row_spans(len(weights), means.shape[1]):
        block = -means[groupings.places[0, span]]
        block[:, further:] += columns[:, span].T
        block[np.arange(len(block)), groupings.places[1:, span] - groupings.n_first] += 1
        block *= np.sqrt(weights[span])[:, None]
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    return triangle


def _beyond_effects(within: Floats, weights: Floats, groupings: Groupings) -> tuple[Floats, int]:
    """What no effects can explain of the columns, and its degrees of freedom."""
    further = groupings.n_further
    effects, columns = within[:further, :further], within[:, further:]
    values, vectors = np.linalg.eigh(effects @ effects.T)
    is_null = values <= DEFICIENT_TOLERANCE * weights.mean()
    free = np.vstack([vectors[:, is_null].T @ columns[:further], columns[further:]])
    return free, len(weights) - groupings.n_levels + int(np.count_nonzero(is_null))
