"""A linear mixed model as weighted least squares on a few rows, whatever the number of data rows.

A grouping's θ is the residual variance over its own. The largest grouping leaves the deviations
from its means, and its means with the weights `mθ / (m + θ)` for m observations. Each further
effect is a column, with a prior row of weight θ. Only the weights depend on θ.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._fitters.mixed.groupings import Groupings
from sk_aic._linalg.reduction import row_spans
from sk_aic._types import Floats, Ints


class Curve(NamedTuple):
    """Of `n log(rss) + log det V` in log θ; `slope` and `bend` as in `InExtras`."""

    value: Floats
    slope: Floats
    bend: Floats


class MixedRows:
    def __init__(
        self, columns: Floats, weights: Floats, groupings: Groupings, n: float, floor: float
    ) -> None:
        """`columns` end with y. The weights have a mean of 1. An rss under `floor` is rounding."""
        self.groupings, self.n, self.floor, further = groupings, n, floor, groupings.n_further
        masses = groupings.sums(weights)[: groupings.n_first]
        sums = [groupings.pair_sums(weights[None])[0], groupings.sums(columns * weights).T]
        means = np.hstack(sums)[: groupings.n_first] / masses[:, None]
        self.masses, self.counts = np.unique(masses, return_counts=True)
        # Groups of one mass share their weight, so they too reduce to a triangle.
        alike = np.split(means[np.argsort(masses, kind="stable")], self.counts.cumsum()[:-1])
        between = [
            np.linalg.qr(rows, mode="r") if len(rows) > rows.shape[1] else rows for rows in alike
        ]
        self.within = _within(columns, weights, groupings, means)
        # The priors come first: reflections need the heaviest rows there.
        self.matrix = np.vstack([np.eye(further, means.shape[1]), *between, self.within]).T.copy()
        self.row_masses = np.repeat([np.inf, *self.masses], [further, *map(len, between)])
        self.row_owner = np.append(
            groupings.owner[groupings.n_first :],
            np.zeros(len(self.row_masses) - further, dtype=int),
        )

    def known(self, log_theta: Floats) -> Floats:
        """The largest grouping's part of log det V."""
        return np.log1p(self.masses * np.exp(-log_theta)[:, None]) @ self.counts

    def triangles(self, order: Ints, log_theta: Floats) -> Floats:
        """Over each model's columns, without the further effects, which are projected out."""
        further = self.groupings.n_further
        return np.linalg.qr(self._weighted(order, log_theta), mode="r")[:, further:, further:]

    def curve(self, order: Ints, log_theta: Floats) -> Curve:
        """With `a` the derivative of a row's log weight, everything follows from `Qᵀ diag(a) Q`."""
        further, sizes, count = self.groupings.n_further, self.groupings.sizes, len(self.row_masses)
        q, r = np.linalg.qr(self._weighted(order, log_theta))
        pivots, q = np.einsum("bii->bi", r) ** 2, q[:, :count]
        value = self.n * np.log(np.maximum(pivots[:, -1], self.floor)) + np.log(
            pivots[:, :further]
        ).sum(axis=1)
        value += self.known(log_theta[:, 0]) - log_theta[:, 1:] @ sizes[1:]

        shares = self._shares(log_theta)[:, None] * (
            self.row_owner == np.arange(len(sizes))[:, None]
        )
        with_y = (shares * q[:, None, :, -1]) @ q
        blocks = (shares[:, :, None] * q[:, None, :, :further].swapaxes(2, 3)) @ q[
            :, None, :, :further
        ]
        pull = self.n * q[:, :, -1] ** 2 + (q[:, :, :further] ** 2).sum(axis=2)
        gradient, own = (
            (factor * pull[:, None]).sum(axis=2) for factor in (shares, shares * (2 * shares - 1))
        )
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
        stacked = self.matrix[
            np.hstack([np.tile(np.arange(further), (len(order), 1)), order + further])
        ]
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
        triangle = np.linalg.qr(
            np.vstack([triangle, block * np.sqrt(weights[span])[:, None]]), mode="r"
        )
    return triangle
