"""Counts that are zero with one extra probability π, and otherwise follow a plain count family."""

import numpy as np
from scipy.special import expit, log_expit

from sk_aic._families.counts import CountFamily, PlainCountFamily
from sk_aic._families.likelihood import CONVERGED_GAIN, Extra, InExtras, Likelihood, Point, Restart
from sk_aic._families.response import Response, Weights
from sk_aic._types import Floats

_LARGEST_LOG_MEAN = 300.0  # of a zero, which inflation can explain; the square is finite
# Fewer counts than this leave many peaks. Then several guides each ignore one half of the zeros.
_FEW_COUNTS, _N_HALVES = 30, 4
_RUN_OFF = 10.0  # times the largest count
_GUIDING_ZERO = 1e-3  # the weight of a zero in the fit that ignores them, but must stay finite


class ZeroInflated(CountFamily):
    intercept_meaning = "the mean of the counts that are not inflated"

    def __init__(self, plain: PlainCountFamily) -> None:
        self.plain, self.dispersions = plain, (*plain.dispersions, "zero_inflation")
        self.name, self.label = f"zero_inflated_{plain.name}", f"zero-inflated {plain.label}"

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return ZeroInflatedLikelihood(self.plain, response.values, weights.values)

    def mean_shift(self, extras: Floats) -> Floats:
        return log_expit(extras[:, -1])


class ZeroInflatedLikelihood(Likelihood):
    """The loss is −2 log L. The last extra is log((1 − π) / π)."""

    is_concave = has_deviance = False
    cost = 12.0

    def __init__(self, plain: PlainCountFamily, y: Floats, weights: Floats) -> None:
        self.row_order = np.argsort(y > 0, kind="stable")
        super().__init__(y[self.row_order], weights[self.row_order])
        self.n_zeros, total = np.count_nonzero(y == 0), weights.sum()
        positives = Response(self.y[self.n_zeros :]), Weights(self.weights[self.n_zeros :])
        self.plain = plain.likelihood(Response(self.y), Weights(self.weights))
        self.positives = plain.likelihood(*positives)
        ignored = [self.y == 0]
        if len(y) - self.n_zeros < _FEW_COUNTS:
            halves = np.random.default_rng(0).random((_N_HALVES, len(y))) < 0.5
            ignored += list(halves & ignored[0])
        self.guides = [
            plain.likelihood(
                Response(self.y), Weights(self.weights * np.where(own, _GUIDING_ZERO, 1))
            )
            for own in ignored
        ]
        share = (weights @ (y == 0) + 0.5) / (total + 1)
        self.all_zeros = np.log((1 - share) / share)
        own = Extra(self.all_zeros + 1, 2.0, np.log(total / CONVERGED_GAIN), np.log(100 * total))
        self.extras, self.n_nuisance = (*self.plain.extras, own), self.plain.n_nuisance + 1
        self.boundaries = (*self.plain.boundaries, "no inflation")
        self.noise = self.plain.noise

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        split, odds = self.n_zeros, extras[:, -1]
        capped = np.minimum(eta[:, 0, :split], _LARGEST_LOG_MEAN)
        rest = self.positives.evaluate(eta[..., split:], extras[:, :-1])
        zero, weights = self.plain.at_zero(capped, extras[:, :-1]), self.weights[:split]
        evidence = zero.value + odds[:, None]  # the log odds that a zero is a count
        counted, inflated = expit(evidence) * weights, expit(-evidence)
        slopes = np.array([*zero.slopes, np.ones_like(evidence)])
        bends = slopes[:, None] * slopes * inflated
        bends[:-1, :-1] += zero.bends
        slopes, bends = slopes * counted, bends * counted

        total, share = self.weights.sum(), expit(-odds)
        slope, bend = slopes[1:].sum(axis=2).T, -bends[1:, 1:].sum(axis=3).T
        slope[:, -1] = total * share - inflated @ weights
        bend[:, -1, -1] += total * share * (1 - share)
        drift = np.zeros((*extras.shape, len(self.y)))
        drift[..., :split] = bends[0, 1:].swapaxes(0, 1)
        if rest.in_extras:
            slope[:, :-1] += rest.in_extras.slope
            bend[:, :-1, :-1] += rest.in_extras.bend
            drift[:, :-1, split:] = rest.in_extras.drift
        zeros = np.logaddexp(zero.value, -odds[:, None]) @ weights
        fit = self.positives.log_likelihood(rest.loss) + zeros + total * log_expit(odds)
        residual = np.concatenate([slopes[0, :, None], rest.residual], axis=2)
        curvature = np.concatenate([-bends[0, 0, :, None], rest.curvature], axis=2)
        return Point(-2 * fit, residual, curvature, InExtras(slope, bend, drift))

    def start(self, offset: Floats) -> Floats:
        return self.plain.start(offset)

    def restarts(self) -> list[Restart]:
        """Zeros may be explained by low means, by π, or some by each. θ may be near its limit."""
        own = np.array([extra.start for extra in self.plain.extras])
        far = np.array([extra.far for extra in self.plain.extras])
        return [
            Restart(np.append(own, self.all_zeros + 3), self.plain),
            *(Restart(np.append(own + 1, self.all_zeros), guide) for guide in self.guides),
            *[Restart(np.append(far, self.all_zeros), self.guides[0])] * len(far),
        ]

    def component(self, eta: Floats, extras: Floats) -> tuple[Likelihood, Floats]:
        """The counts. A zero whose mean has run off to infinity counts as one whose mean is 0."""
        zeros, shares = eta[:, 0, : self.n_zeros], np.ones(eta.shape)
        has_run_off = zeros > np.log(_RUN_OFF * self.y.max())
        chance = self.plain.at_zero(np.where(has_run_off, -np.inf, zeros), extras[:, :-1]).value
        shares[:, 0, : self.n_zeros] = expit(chance + extras[:, -1:])
        return self.plain, shares

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        inflation = expit(-extras[:, -1:]) * ~self.at_boundary(extras)[:, -1:]
        return np.hstack([self.plain.dispersion(loss, extras[:, :-1]), inflation])
