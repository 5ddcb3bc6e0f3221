"""Censored times under proportional hazards, by the partial likelihood with Efron's ties.

Each event is a draw from its risk set. Of d tied events, the l-th counts the others as l / d gone.
"""

from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from sk_aic._families.base import CensoredFamily
from sk_aic._families.likelihood import Likelihood, Minorant, MinorisedLikelihood, Point
from sk_aic._families.links import IDENTITY
from sk_aic._families.response import Response, Target, Weights, impossible
from sk_aic._linalg.batches import Batch, OwnColumns
from sk_aic._linalg.tolerances import WELL_CONDITIONED
from sk_aic._types import Columns, Flags, Floats, Ints

_MOST_DRAWS = 10**7  # events, with their repeats
_WIDEST_RANGE = 200.0  # of eta, within which the square of a risk does not underflow
_MOST_SOFTENINGS, _SPARE = 20, 1.015  # each raises the κs a little past what the last one needed


class Cox(CensoredFamily):
    name, label = "cox", "Cox"
    link, scale, ratio = IDENTITY, "log hazard ratio", "hazard ratio"
    has_intercept = takes_precisions = False

    def read(self, target: Target) -> Response:
        events, times = _split(target.values)
        if times.min() < 0:
            raise impossible(self.name, f"holds the negative time {times.min():g}.")
        if not events.any():
            raise impossible(self.name, "holds no events: every time is censored.")
        if target.weights.values @ events > _MOST_DRAWS + len(events):
            raise ValueError(f"sample_weight repeats more events than the limit, {_MOST_DRAWS:,}.")
        return Response(times, events=events)

    def sample_size(self, response: Response, weights: Weights) -> float:
        return float(weights.values[response.events].sum())

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return CoxLikelihood(response, weights)

    def score(self, target: Target, predicted: Any) -> float:
        """Harrell's concordance."""
        events, times = _split(target.values)
        weights = target.weights.values
        # An event comes before the rows censored at its time, but not before the other events.
        places = 2 * np.unique(times, return_inverse=True)[1] + ~events
        ranks = np.unique(predicted, return_inverse=True)[1]
        agreeing = _weight_later(places, ranks, ranks, weights) / 2
        for bit in range(int(ranks.max()).bit_length()):  # a lower rank first differs at one bit
            high = ranks >> bit
            agreeing += (high & 1) * _weight_later(places, high, high - 1, weights)
        pairs = (weights * events) @ _weight_later(places, 0 * ranks, 0 * ranks, weights)
        if pairs == 0:
            raise ValueError(
                "Concordance needs an event before some other row's time, and y has none."
            )
        return float((weights * events) @ agreeing / pairs)

    def baseline(self, response: Response, weights: Weights, eta: Floats) -> Columns:
        """Breslow's cumulative hazard, as its logarithm."""
        assert response.events is not None
        times, which = np.unique(response.values[response.events], return_inverse=True)
        log_events = np.log(np.bincount(which, weights.values[response.events]))
        order = np.argsort(-response.values)
        at_risk = np.logaddexp.accumulate((eta + np.log(weights.values))[order])
        last = np.searchsorted(-response.values[order], -times, side="right") - 1
        return {"times": times, "log_hazard": np.logaddexp.accumulate(log_events - at_risk[last])}

    def survival(self, baseline: Columns, eta: Floats, times: Floats) -> Floats:
        steps = np.searchsorted(baseline["times"], times, side="right")
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(eta[:, None] + np.append(-np.inf, baseline["log_hazard"])[steps]))


class CoxLikelihood(MinorisedLikelihood):
    """Rows run from the last time to the first, and within a time the events come last."""

    has_intercept = has_deviance = False
    cost = 4.0

    def __init__(self, response: Response, weights: Weights) -> None:
        assert response.events is not None
        self.row_order = np.lexsort([response.events, -response.values])
        super().__init__(response.values[self.row_order], weights.values[self.row_order])
        is_event = response.events[self.row_order]
        self.observed, rows = is_event * self.weights, np.flatnonzero(is_event)
        _, first, ties = np.unique(-self.y[rows], return_index=True, return_inverse=True)
        # Segments alternate: the rows that join the risk set uneventfully, then a time's events.
        starts, counts = rows[first], np.bincount(ties)
        self.edges = np.append(0, np.column_stack([starts, starts + counts]))
        self.segment = np.searchsorted(self.edges, np.arange(len(self.y)), side="right") - 1
        totals = np.bincount(ties, self.weights[rows])
        n_draws = totals.round().astype(int) if weights.kind == "frequency" else counts
        self.first_draws = n_draws.cumsum() - n_draws
        time = np.repeat(np.arange(len(starts)), n_draws)
        self.gone = (np.arange(len(time)) - self.first_draws[time]) / n_draws[time]
        self.has_ties = len(time) > len(starts)
        self.heads, self.ends = starts[time], (starts + counts)[time]  # of each draw's events
        self.last_of_time = np.append(starts + counts, len(self.y))[self.segment // 2] - 1
        self.draw_weights = (totals / n_draws)[time]
        self.least_loss = 2 * self.draw_weights @ np.log((1 - self.gone) * totals[time])
        if not (self.has_ties or self.is_weighted):
            self.separated_loss = np.log(4)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        eta, levels = eta - eta.max(axis=2, keepdims=True), tuple[Floats, ...]()
        if eta[..., : self.ends[0]].max(axis=2).min() < -_WIDEST_RANGE:
            # One scale would underflow, so each row takes that of the first risk set it is in.
            levels = (np.maximum.accumulate(eta, axis=2).take(self.last_of_time, axis=2),)
            eta -= levels[0]
        risk = self._weighted(np.exp(eta))
        totals = self._per_draw(risk, *levels)
        loss = 2 * (np.log(totals) @ self.draw_weights - eta @ self.observed)[:, 0]
        expected = risk * self._per_row(self.draw_weights / totals, *levels)
        coupling = risk, np.sqrt(self.draw_weights) / totals, *levels
        return Point(loss, self.observed - expected, expected, None, coupling)

    def hessian(self, point: Point, batch: Batch) -> Floats:
        risk, scales, *levels = point.coupling
        means = self._per_draw(batch.columns * risk, *levels)
        means *= scales
        return batch.weigh(point.curvature)[:, 0] - means @ means.swapaxes(1, 2)

    def minorant(self, columns: Floats, eta: Floats, n_kept: int, radius: float) -> Minorant | None:
        """Row i's chance at draw e moves by the share t = (δ_i − mean δ) / (κ_i κ_e), for δ = Xd.

        That keeps each draw's chances summing to 1. While t ≥ −f ≥ −1, it adds a divergence of at
        most `t² K(1 − f) / f²`, with K(s) = s log s − s + 1. The κs grow until that is at most
        `κ_i κ_e t² / 2` for every move within the radius.
        """
        point = self.evaluate(eta[None], np.empty((1, 0)))
        if len(point.coupling) > 2:  # the risks have no common scale
            return None
        gradient = columns @ point.residual[0, 0]
        by_row, by_draw = np.ones(len(self.y)), np.ones(len(self.gone))
        for _ in range(_MOST_SOFTENINGS):
            hessian, means = self._softened(point, columns, by_row, by_draw)
            if not 0 < np.linalg.cond(hessian) < WELL_CONDITIONED:
                break
            lower, centre = cholesky(hessian, lower=True), np.median(means, axis=1, keepdims=True)
            step = solve_triangular(lower, gradient, lower=True)
            whitened = (solve_triangular(lower, x - centre, lower=True) for x in (columns, means))
            rows, draws = (
                np.abs(step @ x) + radius * np.linalg.norm(x[n_kept:], axis=0) for x in whitened
            )
            usual = np.quantile(draws, 0.8)
            needed = softening(rows + usual), 1 + np.maximum(draws - usual, 0)
            if (needed[0] <= by_row).all() and (needed[1] <= by_draw).all():
                weakness = np.average(by_row, weights=point.curvature[0, 0]) * by_draw.mean()
                return Minorant(point.loss[0], gradient, hessian, weakness)
            by_row = np.maximum(by_row, _SPARE * needed[0])
            by_draw = np.maximum(by_draw, _SPARE * needed[1])
        return None

    def floors(self, point: Point, moves: Floats) -> Floats:
        """As `minorant`, with no κs: for t ≥ −1, K(1 + t) ≤ t² / 2 − t³ / 6 + t⁴ / 3."""
        risk, scales = point.coupling[0][0], point.coupling[1][0] / np.sqrt(self.draw_weights)
        moments = []
        for _ in range(4):
            risk = risk * moves
            moments.append(self._per_draw(risk) * scales)
        mean, second, third, fourth = moments
        square = mean * mean
        fourth += mean * (3 * mean * (2 * second - square) - 4 * third)
        third += mean * (2 * square - 3 * second)
        rise = (second - square + third / 3 - 2 * fourth / 3) @ self.draw_weights
        lowest = np.minimum.accumulate(moves, axis=1).take(self.ends - 1, axis=1)
        floors = point.loss - 2 * moves @ point.residual[0, 0] + rise
        return np.where((lowest - mean).min(axis=1) >= -1, floors, -np.inf)

    def _softened(
        self, point: Point, columns: Floats, by_row: Floats, by_draw: Floats
    ) -> tuple[Floats, Floats]:
        """The Hessian with each chance divided by its κs, and each draw's mean under those."""
        risk, scales = point.coupling[0] / by_row, point.coupling[1]
        totals = self._per_draw(risk)
        masses = totals * scales * np.sqrt(self.draw_weights) / by_draw
        softened = point._replace(
            curvature=risk * self._per_row(masses / totals),
            coupling=(risk, np.sqrt(masses) / totals),
        )
        means = self._per_draw(columns * risk[0]) / totals[0]
        return self.hessian(softened, OwnColumns(columns[None]))[0], means

    def _per_draw(self, values: Floats, levels: Floats | None = None) -> Floats:
        """Sums over each draw's risk set, along the last axis."""
        running = _running_sums(values, levels)
        whole = running.take(self.ends - 1, axis=-1)
        if self.has_ties:
            before = running.take(self.heads, axis=-1) - values.take(self.heads, axis=-1)
            whole += self.gone * (before - whole)
        return whole

    def _per_row(self, values: Floats, levels: Floats | None = None) -> Floats:
        """The transpose of `_per_draw`."""
        rising = None if levels is None else -levels[..., self.heads[::-1]]
        later = _running_sums(values[..., ::-1], rising)[..., ::-1]
        segments = np.zeros((*values.shape[:-1], len(self.edges)))
        segments[..., :-1:2] = segments[..., 1::2] = later[..., self.first_draws]
        if self.has_ties:
            segments[..., 1::2] -= np.add.reduceat(values * self.gone, self.first_draws, axis=-1)
        return segments.take(self.segment, axis=-1)


def _running_sums(values: Floats, levels: Floats | None) -> Floats:
    """Along the last axis. Each value and sum is in units of the exp of `levels`, which rise."""
    if levels is None:
        return values.cumsum(axis=-1)
    sums = values.copy()
    for reach in 2 ** np.arange(values.shape[-1].bit_length()):
        sums[..., reach:] += sums[..., :-reach] * np.exp(levels[..., :-reach] - levels[..., reach:])
    return sums


def softening(reach: Floats) -> Floats:
    """A κ with `f = reach / κ` at most 1 and `2 K(1 − f) / f²` at most κ. Its slope is ≤ 1."""
    return np.where(reach < 2, 1 + reach / 3 + reach**2 / 12, reach)


def _split(y: Any) -> tuple[Flags, Floats]:
    """Whether each time is an event, and the times."""
    fields = [y[name] for name in y.dtype.names or ()]
    flags = [field for field in fields if field.dtype == bool]
    times = [field for field in fields if field.dtype.kind in "fiu"]
    if not (len(fields) == 2 and len(flags) == 1 == len(times)):
        raise ValueError(
            'family="cox" needs y as a structured array or a frame, with one boolean column that '
            "says whether the event happened and one numeric column of times. Convert a status "
            "code to booleans, as in status == 1."
        )
    return flags[0], times[0].astype(float)


def _weight_later(places: Ints, groups: Ints, wanted: Ints, weights: Floats) -> Floats:
    """Per row, the weight of the rows in its `wanted` group that have a later place."""
    stride = places.max() + 1
    order = np.argsort(groups * stride + places)
    keys, running = (groups * stride + places)[order], np.append(0, weights[order].cumsum())
    start, stop = np.searchsorted(keys, [wanted * stride + places + 1, (wanted + 1) * stride])
    return running[stop] - running[start]
