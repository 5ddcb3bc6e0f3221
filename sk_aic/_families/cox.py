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
from sk_aic._linalg.tolerances import TINY, WELL_CONDITIONED
from sk_aic._types import Columns, Flags, Floats, Ints

_MOST_DRAWS = 10**7  # events, with their repeats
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
            raise ValueError(
                f"sample_weight repeats over {_MOST_DRAWS:,} events, which is the limit."
            )
        return Response(times, events=events)

    def sample_size(self, response: Response, weights: Weights) -> float:
        return float(weights.values @ response.events)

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
            agreeing += _weight_later(places, ranks >> bit, (ranks >> bit) - 1, weights) * (
                ranks >> bit & 1
            )
        pairs = (weights * events) @ _weight_later(places, 0 * ranks, 0 * ranks, weights)
        if pairs == 0:
            raise ValueError(
                "Concordance needs an event before some other row's time, and y has none."
            )
        return float((weights * events) @ agreeing / pairs)

    def baseline(self, response: Response, weights: Weights, eta: Floats) -> Columns:
        """Breslow's cumulative hazard, as its logarithm."""
        times, which = np.unique(response.values, return_inverse=True)
        at_risk = np.bincount(which, weights.values * np.exp(eta - eta.max()))[::-1].cumsum()[::-1]
        events = np.bincount(which, weights.values * response.events)
        hazard = (events / np.maximum(at_risk, TINY))[events > 0].cumsum()
        return {"times": times[events > 0], "log_hazard": np.log(hazard) - eta.max()}

    def survival(self, baseline: Columns, eta: Floats, times: Floats) -> Floats:
        steps = np.searchsorted(baseline["times"], times, side="right")
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(eta[:, None] + np.append(-np.inf, baseline["log_hazard"])[steps]))


class CoxLikelihood(MinorisedLikelihood):
    """Rows run from the last time to the first, and within a time the events come last."""

    has_intercept = False
    least_loss = -np.inf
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
        self.first_draws, self.time_of = (
            n_draws.cumsum() - n_draws,
            np.repeat(np.arange(len(starts)), n_draws),
        )
        self.gone = (np.arange(n_draws.sum()) - self.first_draws[self.time_of]) / n_draws[
            self.time_of
        ]
        self.draw_weights = (totals / n_draws)[self.time_of]

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        eta = eta - eta.max(axis=2, keepdims=True)
        risk = self._weighted(np.exp(eta))
        totals = self._per_draw(risk)
        loss = 2 * (np.log(totals) @ self.draw_weights - eta @ self.observed)[:, 0]
        loss[~(totals.min(axis=(1, 2)) > TINY)] = np.inf
        expected = risk * self._per_row(self.draw_weights / totals)
        return Point(
            loss,
            self.observed - expected,
            expected,
            None,
            (risk, np.sqrt(self.draw_weights) / totals),
        )

    def hessian(self, point: Point, batch: Batch) -> Floats:
        risk, scales = point.coupling
        means = self._per_draw(batch.columns * risk) * scales
        return batch.weigh(point.curvature)[:, 0] - means @ means.swapaxes(1, 2)

    def minorant(self, columns: Floats, eta: Floats, n_kept: int, radius: float) -> Minorant | None:
        """Row i's chance at draw e moves by the share t = (δ_i − mean δ) / (κ_i κ_e), for δ = Xd.

        That keeps each draw's chances summing to 1. While t ≥ −f ≥ −1, it adds a divergence of at
        most `t² K(1 − f) / f²`, with K(s) = s log s − s + 1. The κs grow until that is at most
        `κ_i κ_e t² / 2` for every move within the radius.
        """
        point = self.evaluate(eta[None], np.empty((1, 0)))
        gradient, by_row, by_draw = (
            columns @ point.residual[0, 0],
            np.ones(len(self.y)),
            np.ones(len(self.gone)),
        )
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
            by_row, by_draw = (
                np.maximum(old, _SPARE * new)
                for old, new in zip((by_row, by_draw), needed, strict=True)
            )
        return None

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
        return self.hessian(softened, OwnColumns(columns[None]))[0], (
            self._per_draw(columns[None] * risk) / totals
        )[0]

    def _per_draw(self, values: Floats) -> Floats:
        """Sums over each draw's risk set, along the last axis."""
        running = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
        np.cumsum(values, axis=-1, out=running[..., 1:])
        whole = running.take(self.edges[2::2][self.time_of], axis=-1)
        if not self.gone.any():
            return whole
        return whole + self.gone * (running.take(self.edges[1::2][self.time_of], axis=-1) - whole)

    def _per_row(self, values: Floats) -> Floats:
        """The transpose of `_per_draw`."""
        by_time, gone = (
            np.add.reduceat(v, self.first_draws, axis=-1) for v in (values, values * self.gone)
        )
        segments = np.zeros((*values.shape[:-1], len(self.edges)))
        segments[..., :-1:2] = by_time[..., ::-1].cumsum(axis=-1)[..., ::-1]
        segments[..., 1::2] = segments[..., :-1:2] - gone
        return segments.take(self.segment, axis=-1)


def softening(reach: Floats) -> Floats:
    """A κ for which `f = reach / κ` is at most 1, and `2 K(1 − f) / f²` at most κ. Its slope is ≤ 1."""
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
