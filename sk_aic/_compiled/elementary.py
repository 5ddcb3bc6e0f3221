"""`exp` and `log` of a whole row, in place. Unlike the C library's they fill the vector lanes,
which makes them about four times as quick. Both are within a few units of the last place."""

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._types import Floats

_LOG_2, _LOG_2_REST = 0.6931471803691238, 1.9082149292705877e-10  # the first has 32 spare bits
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the last bits
_ROOT_HALF_BITS, _ONE_BITS, _TWO_52_BITS = map(int, np.array([0.5**0.5, 1, 2**52]).view(np.int64))
_EXP_SERIES = tuple((1 / np.cumprod([1.0, *range(1, 13)]))[::-1].tolist())
_ATANH_SERIES = tuple(1 / odd for odd in range(19, 0, -2))


@kernel
def exp_in_place(row: Floats) -> None:
    """For arguments up to 0. Those under −700 count as −700."""
    for i in range(len(row)):
        x = row[i] if row[i] > -700.0 else -700.0
        shifted = x * (1 / (_LOG_2 + _LOG_2_REST)) + _ROUNDER
        whole, total = shifted - _ROUNDER, 0.0
        rest = x - whole * _LOG_2 - whole * _LOG_2_REST
        for term in range(len(_EXP_SERIES)):
            total = total * rest + _EXP_SERIES[term]
        power = (np.float64(shifted).view(np.int64) << 52) + _ONE_BITS
        row[i] = total * np.int64(power).view(np.float64)


@kernel
def log_in_place(row: Floats) -> None:
    """For positive, finite arguments."""
    for i in range(len(row)):
        bits = np.float64(row[i]).view(np.int64) + (_ONE_BITS - _ROOT_HALF_BITS)
        whole = np.int64((bits >> 52) & 2047 | _TWO_52_BITS).view(np.float64) - (2.0**52 + 1023)
        rest = np.int64((bits & (2**52 - 1)) + _ROOT_HALF_BITS).view(np.float64)
        y, total = (rest - 1.0) / (rest + 1.0), 0.0
        for term in range(len(_ATANH_SERIES)):
            total = total * (y * y) + _ATANH_SERIES[term]
        row[i] = whole * (_LOG_2 + _LOG_2_REST) + 2.0 * y * total
