"""Differences of log-gamma functions that keep their digits when the arguments are huge."""

import numpy as np
from scipy.special import digamma, gammaln

from sk_aic._types import Floats

_SERIES_FROM = 40.0


def stirling_remainder(z: Floats) -> tuple[Floats, Floats, Floats]:
    """`log Γ(z) − (z − ½) log z + z − ½ log 2π`, and its first two derivatives."""
    u = 1 / np.maximum(z, _SERIES_FROM)
    v = u * u
    value = u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v / 1680)))
    slope = -v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v / 240)))
    bend = u * v * (1 / 6 - v * (1 / 30 - v * (1 / 42 - v / 30)))
    small = z < _SERIES_FROM
    z = z[small]
    log_z = np.log(z)
    value[small] = gammaln(z) - (z - 0.5) * log_z + z - 0.5 * np.log(2 * np.pi)
    slope[small] = digamma(z) - log_z + 0.5 / z
    bend[small] = trigamma(z) - 1 / z - 0.5 / z**2
    return value, slope, bend


def log_ways(y: Floats, theta: Floats) -> tuple[Floats, Floats, Floats]:
    """`log Γ(y + θ) − log Γ(θ) − y log y + y` for y > 0, and its two derivatives in log θ."""
    total, growth = y + theta, np.log1p(y / theta)
    upper, lower = stirling_remainder(total), stirling_remainder(theta)
    share = y / total
    value = (theta - 0.5) * growth + y * np.log1p(theta / y) + upper[0] - lower[0]
    slope = theta * (growth + upper[1] - lower[1]) + 0.5 * share
    bend = slope + share * (0.5 * share - 1 - theta) + theta**2 * (upper[2] - lower[2])
    return value, slope, bend


def log_poisson_peak(y: Floats) -> Floats:
    """`y log y − y − log y!` for y > 0: the log-probability of a Poisson count at its mean."""
    return -0.5 * np.log(2 * np.pi * y) - stirling_remainder(y)[0]


def trigamma(z: Floats) -> Floats:
    """To seven digits, which is enough for Newton's steps, and far quicker than SciPy's."""
    u = 1 / (z + 4)
    series = u * (1 + u * (0.5 + u * (1 / 6 - u * u * (1 / 30 - u * u / 42))))
    return series + 1 / z**2 + 1 / (z + 1) ** 2 + 1 / (z + 2) ** 2 + 1 / (z + 3) ** 2
