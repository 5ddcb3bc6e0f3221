"""The part of the Tweedie likelihood that has no closed form, and the dispersion φ that it implies.

With t = −log φ, the log-likelihood is `G(t) − exp(t) · deviance / 2`, less a constant. G is free of
the means, so one table of it serves every model. With a power near 1 the density is a comb, and G
has teeth. The best t lies on its concave envelope in exp(t), so it is never a lesser tooth.
"""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import isotonic_regression
from scipy.special import gammaln

from sk_aic._types import Floats

_SPACING = 0.01  # of the table of G, whose error per row is a tenth of the fourth power of this
_SPAN = 90.0  # of t: from an exact fit, to one that is absurdly poor
_FEW_AMOUNTS, _MANY_AMOUNTS = -30.0, 10.0  # log rates, past which the density has a closed form
_N_SUMMANDS = 64  # which span nine standard deviations of the number of amounts, on each side
_N_STEPS = 3  # of Newton's, from a point of the table


class BestDispersion:
    def __init__(self, power: float, rates: Floats, repeats: Floats, least_loss: float) -> None:
        """Of the rows with a positive y. A rate over φ is the mean number of amounts at μ = y."""
        self.spacing = spacing = _SPACING * min(10 * (power - 1), 1)
        t = np.log(2 * repeats.sum() / least_loss) + np.arange(-_SPAN, 0, spacing)
        first, masses = _on_lattice(np.log(rates) / spacing, repeats)
        peaks = log_peak(power, t[0] + spacing * (first + np.arange(len(t) + len(masses) - 1)))
        size = 1 << len(peaks).bit_length()
        sums = np.fft.irfft(np.fft.rfft(peaks, size) * np.fft.rfft(masses, size).conj())[: len(t)]
        self.table, widths = CubicSpline(t, sums), np.diff(np.exp(t))
        # The deviances at which the best point of the table moves on, negated so that they rise.
        self.breaks = isotonic_regression(-2 * np.diff(sums) / widths, weights=widths).x

    def __call__(self, deviance: Floats) -> tuple[Floats, Floats]:
        """The highest log-likelihood, and 1 / φ."""
        t = nearest = self.table.x[self.breaks.searchsorted(-deviance)]
        for _ in range(_N_STEPS):
            spent = np.exp(t) * deviance / 2
            with np.errstate(invalid="ignore"):
                step = (self.table(t, 1) - spent) / np.abs(spent - self.table(t, 2))
            t = np.fmin(np.fmax(t + step, nearest - self.spacing), nearest + self.spacing)
        return self.table(t) - np.exp(t) * deviance / 2, np.exp(t)


def log_peak(power: float, log_rate: Floats) -> Floats:
    """log(y · density) at μ = y. It depends on the log of the mean number of amounts alone."""
    fine = np.arange(-6, 6, 0.02 * min(5 * (power - 1), 1))
    knots = np.concatenate([np.arange(_FEW_AMOUNTS, -6.05, 0.1), fine, np.arange(6.05, 10.1, 0.1)])
    inside = log_rate.clip(_FEW_AMOUNTS, _MANY_AMOUNTS)
    summed = CubicSpline(knots, _summed(power, knots))(inside) + (log_rate - inside) / (power - 1)
    normal = 0.5 * (log_rate + np.log((2 - power) / (2 * np.pi)))
    skew = power * (3 - power) / (24 * (2 - power)) * np.exp(-np.maximum(log_rate, inside))
    return np.where(log_rate > _MANY_AMOUNTS, normal - skew, summed)


def _summed(power: float, log_rate: Floats) -> Floats:
    """Over the number of amounts. Where many matter, every few of them stand for the rest."""
    shape, rate = (2 - power) / (power - 1), np.exp(log_rate)[:, None]
    stride = np.maximum(np.sqrt(rate * (power - 1)) // 1.3, 1)
    first = np.maximum(rate.round() - stride * (_N_SUMMANDS // 2 - 4), 1)
    counts = first + stride * np.arange(_N_SUMMANDS)
    # Most knots share the first few counts.
    is_own = np.append(True, (counts[1:, :2] != counts[:-1, :2]).any(axis=1))
    ways = (gammaln(counts[is_own] + 1) + gammaln(counts[is_own] * shape))[is_own.cumsum() - 1]
    summands = counts * (np.log(rate) + shape * np.log(rate * shape)) - rate * (1 + shape) - ways
    top = summands.max(axis=1)
    return top + np.log(stride[:, 0] * np.exp(summands - top[:, None]).sum(axis=1))


def _on_lattice(places: Floats, masses: Floats) -> tuple[int, Floats]:
    """Masses at whole numbers that sum any cubic as these do, and the first of those numbers."""
    below = np.floor(places).astype(int)
    first, x = below.min() - 1, places - below
    shares = np.array(
        [
            -x * (x - 1) * (x - 2) / 6,
            (x + 1) * (x - 1) * (x - 2) / 2,
            -(x + 1) * x * (x - 2) / 2,
            (x + 1) * x * (x - 1) / 6,
        ]
    )
    nodes = below - first + np.arange(-1, 3)[:, None]
    return first, np.bincount(nodes.ravel(), (shares * masses).ravel()).astype(float)
