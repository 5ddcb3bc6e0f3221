"""The tolerances that several modules must agree on. Any other stands atop the file that uses it.

A condition is the sum of the variance inflation factors, so it is the square of a condition number.
"""

import numpy as np

EPSILON = float(np.finfo(float).eps)
TINY, HUGE = 1e-100, 1e100  # stand in for 0 and infinity where a product or a quotient follows

# A column of unit norm adds to the rank if its residual is longer than its tolerance.
SMALLEST_TOLERANCE = 1e-11  # NIST's Filip has full rank with a pivot of 1e-8
LARGEST_TOLERANCE = 1e-5  # however few digits a column's type and mean leave it
# A pivot that is small by chance, say 1e-6, lifts a later zero pivot to 1e-10. So where columns
# are dependent, the line between zero and small lies at the root of the machine precision.
DEFICIENT_TOLERANCE = 1e-8

# Up to this condition a Gram matrix or a Hessian keeps half of its digits.
WELL_CONDITIONED = 1e8
# Up to this one a triangular factor still tells which model fits best.
NEARLY_SINGULAR = 1e11

NEGLIGIBLE_WEIGHT = 1e-14  # models with less of the weight, all together, change no digit of a sum
SCORE_MARGIN = 1e-6  # taken off a bound on a score, for the rounding and convergence of a fit


def gram_is_accurate(condition: float, n: float, for_speed: bool = False) -> bool:
    """Whether a Gram matrix leaves scores, which multiply a relative error by n, exact to 1e-6.

    Unless it is `for_speed`, standard errors must keep ten digits as well.
    """
    return condition * n <= 1e10 and (for_speed or condition <= 1e5)


def tie_tolerance(n: float) -> float:
    """Scores this close differ by rounding alone, and are tied."""
    return 1e-8 + 1e-12 * n
