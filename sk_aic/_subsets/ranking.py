"""Scored models as columns of arrays, and the one ranking of them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sk_aic._limits import MAX_ROWS_KEPT
from sk_aic._types import Flags, Floats, Ints

STATUSES = ("ok", "exact fit", "separation", "not converged")
OK, EXACT_FIT, SEPARATION, NOT_CONVERGED = range(len(STATUSES))
BOUNDARY = len(STATUSES)  # times a bit mask of its family's boundaries, this is added to a status

Table = TypeVar("Table", bound=tuple)

_MOST_SHARED = 4096  # rows that are worth sending to a worker


class Models(NamedTuple):
    """One row per model."""

    members: Flags  # models × terms
    family: Ints  # position among the families of the fit
    k: Ints
    score: Floats  # an exact fit is scored at the rounding floor, so this stays finite
    log_likelihood: Floats
    r2: Floats
    status: Ints

    def take(self, rows: Any) -> "Models":
        return Models(*(column[rows] for column in self))


def concatenate(tables: list[Table]) -> Table:
    """Stack named tuples of columns."""
    if len(tables) == 1:
        return tables[0]
    return type(tables[0])(*(np.concatenate(columns) for columns in zip(*tables, strict=True)))


@dataclass
class Ranking:
    """The best models seen so far, best first, and the score that a newcomer must beat."""

    n_models: int
    tie: float
    max_delta: float = np.inf
    per_size: bool = False
    ceiling: float = np.inf  # no model with a higher score is wanted ...
    max_k: float = np.inf  # ... nor one with more parameters
    models: Models | None = field(default=None, init=False)
    all_converged: bool = field(default=True, init=False)  # of the models seen, kept or not

    @property
    def best(self) -> float:
        return np.inf if self.models is None else float(self.models.score[0])

    def cutoffs(self, n_terms: int) -> Floats:
        """The highest score that can still enter: one value, or one per size with `per_size`."""
        cutoffs = np.full(n_terms + 1 if self.per_size else 1, self._highest_wanted(self.best))
        if self.models is not None:
            buckets = self._buckets(self.models)
            last = _places(buckets) == self.n_models - 1
            cutoffs[buckets[last]] = self.models.score[last]
        return cutoffs + self.tie

    def for_worker(self, n_terms: int) -> "Ranking":
        """A copy with the same cutoffs, or with looser ones if the table is long."""
        copy = replace(self, ceiling=self.cutoffs(n_terms).max() - self.tie)
        if self.models is not None and len(self.models.k) <= _MOST_SHARED:
            copy.models = self.models
        return copy

    def add(self, models: Models) -> None:
        """Merge `models` in. Adding one a second time changes nothing."""
        self.all_converged &= NOT_CONVERGED not in models.status % BOUNDARY
        if self.max_k < np.inf:
            models = models.take(models.k <= self.max_k)
        if self.models is not None:
            models = concatenate([self.models, models])
        if len(models.k) == 0:
            return
        highest = self._highest_wanted(models.score.min())
        if not self.per_size and len(models.k) > 2 * self.n_models:
            # A model stands here at most twice, so this many hold `n_models` different ones.
            highest = min(highest, nth_lowest(models.score, 2 * self.n_models))
        models = models.take(models.score <= highest + self.tie)
        if len(models.k) == 0:
            return
        models = models.take(self._order(models))
        self.models = models.take(_places(self._buckets(models)) < self.n_models)
        if len(self.models.k) > MAX_ROWS_KEPT:
            raise too_many_rows()

    def _highest_wanted(self, best: float) -> float:
        return min(self.ceiling, best + self.max_delta)

    def _buckets(self, models: Models) -> Ints:
        return models.members.sum(axis=1) if self.per_size else np.zeros_like(models.k)

    def _order(self, models: Models) -> Ints:
        """Rows by score, without repeats. Ties go to fewer parameters, then earlier terms."""
        order = np.argsort(models.score, kind="stable")
        scores = models.score[order]
        apart = scores[1:] - scores[:-1] > self.tie
        if apart.all():
            return order
        clusters = np.concatenate([[0], apart.cumsum()])
        absent = np.packbits(~models.members[order], axis=1).T[::-1]
        keys = np.vstack([models.family[order], absent, models.k[order], clusters])
        tie_order = np.lexsort(keys)
        keys = keys[:, tie_order]
        is_new = np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
        return order[tie_order[is_new]]


def nth_lowest(scores: Floats, n: int) -> float:
    return np.inf if len(scores) <= n else float(np.partition(scores, n - 1)[n - 1])


def too_many_rows() -> ValueError:
    return ValueError(
        f"results_ would hold more than {MAX_ROWS_KEPT:,} rows. Pass a smaller n_models, or "
        "narrow the table with max_delta or max_features."
    )


def _places(buckets: Ints) -> Ints:
    """For each row, how many earlier rows share its bucket."""
    places = np.arange(len(buckets))
    if buckets.any():
        order = np.argsort(buckets, kind="stable")
        places[order] = places - np.searchsorted(buckets[order], buckets[order])
    return places
