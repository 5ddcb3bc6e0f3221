"""The best θ of a loss that is `known(θ)`, convex and falling, plus a concave and rising part.

The concave part is a minimum over the coefficients, so it stays concave however they move. It lies
above its chords. That bounds the loss between any two values of θ at which it has been fitted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sk_aic._linalg.tolerances import TINY
from sk_aic._types import Flags, Floats, Ints

SPACING = np.log(2)  # in log θ. Two peaks between the same two points of the lattice count as one
LOWEST = -36 * SPACING
LEAST_SAG = 0.5  # in the loss, of the views next to the best θ ...
SAG_SHARE = 0.4  # ... and further out, as a share of the loss that the distance already costs
_SHARES = np.linspace(0, 1, 17)

Known = Callable[[Floats], Floats]
# Both take some models and a log θ for each. One fits them there, for their losses and whether
# those fall as θ rises. The other goes on to the nearest peak, for the best log θ and loss so far.
Hold = Callable[[Ints, Floats], tuple[Floats, Flags]]
Climb = Callable[[Ints, Floats], tuple[Floats, Floats]]


class Floors(NamedTuple):
    """Lower bounds for each of some models, and for every model within it."""

    concave: Floats  # at each point of the lattice
    proved: Floats  # on the loss in each cell between two points
    peaks: Floats  # likewise, if no cell hides a second peak


class Lattice:
    def __init__(self, known: Known, far: float, limit: float) -> None:
        """From about `far` to `limit` is one cell: there the loss is nearly linear in 1 / θ."""
        self.points = np.append(np.arange(LOWEST, min(far + SPACING, limit), SPACING), limit)
        self.known_at, self.theta, self.known = known, np.exp(self.points), known(self.points)
        self.sags = sags(known, self.points[:-1])[1]

    def search(
        self,
        log_theta: Floats,
        loss: Floats,
        at_zero: Floats,
        hold: Hold,
        climb: Climb,
        floor: Floats | float = -np.inf,
        wanted: float = -np.inf,
    ) -> Floors:
        """From one peak of each model, visit every cell that could hold a better one.

        `at_zero` bounds the concave part at θ = 0, and `floor` the loss in each cell. The cells
        whose loss could be below `wanted` are visited too.
        """
        log_theta, loss, shape = log_theta.copy(), loss.copy(), (len(loss), len(self.points))
        seen, falls = np.full(shape, np.nan), np.zeros(shape, dtype=bool)
        peaks = np.full((shape[0], shape[1] - 1), np.nan)
        floors = Floors(np.empty(shape), np.empty_like(peaks), np.empty_like(peaks))
        todo = np.arange(len(loss))
        while len(todo):
            own = np.clip(np.searchsorted(self.points, log_theta[todo]) - 1, 0, shape[1] - 2)
            peaks[todo, own] = loss[todo]
            floors.concave[todo] = self._concave(
                seen[todo], log_theta[todo], loss[todo], at_zero[todo]
            )
            floors.proved[todo] = proved = self._lowest(floors.concave[todo] + self.known)
            ends = np.minimum(seen[todo, :-1], seen[todo, 1:])  # NaN until both are seen
            has_peak = falls[todo, :-1] & ~falls[todo, 1:] & ~np.isnan(ends)
            settled = np.fmin(peaks[todo], np.where(has_peak, np.nan, ends))
            floors.peaks[todo] = np.maximum(np.fmax(proved, settled), floor)
            is_live = np.isnan(settled) & (
                floors.peaks[todo] < np.maximum(loss[todo], wanted)[:, None]
            )
            cell = np.where(
                is_live, np.abs(np.arange(shape[1] - 1) - own[:, None]), shape[1]
            ).argmin(axis=1)
            goes_on = is_live.any(axis=1)
            is_peak, is_left = has_peak[np.arange(len(todo)), cell][goes_on], (cell < own)[goes_on]
            todo, cell = todo[goes_on], cell[goes_on]
            if is_peak.any():
                models, cells = todo[is_peak], cell[is_peak]
                log_theta[models], loss[models] = climb(models, self.points[cells])
                peaks[models, cells] = loss[models]
            if not is_peak.all():
                models, near, far = (
                    todo[~is_peak],
                    (cell + is_left)[~is_peak],
                    (cell + ~is_left)[~is_peak],
                )
                points = np.where(np.isnan(seen[models, far]), far, near)  # the chord to it may do
                seen[models, points], falling = hold(models, self.points[points])
                falls[models, points] = falling & (points < shape[1] - 1)
        return floors

    def sag_at(self, log_theta: Floats | float) -> Floats:
        """About how far `known` falls below its chord over one cell there."""
        return np.asarray(np.interp(log_theta, self.points[:-2] + SPACING / 2, self.sags))

    def floors(self, concave: float) -> Floors:
        """From a bound on the concave part at every θ."""
        everywhere = np.full((1, len(self.points)), concave)
        return Floors(everywhere, *[self._lowest(everywhere + self.known)] * 2)

    def _concave(self, seen: Floats, log_theta: Floats, loss: Floats, at_zero: Floats) -> Floats:
        """Along the chords between the points seen, the best peak and θ = 0."""
        theta, at_peak = np.exp(log_theta)[:, None], (loss - self.known_at(log_theta))[:, None]
        size, values = len(self.points), np.column_stack([seen - self.known, at_zero])
        before = np.maximum.accumulate(np.where(np.isnan(seen), -1, np.arange(size)), axis=1)
        after = np.minimum.accumulate(
            np.where(np.isnan(seen), size, np.arange(size))[:, ::-1], axis=1
        )[:, ::-1]
        left, right = np.append(self.theta, 0.0)[before], np.append(self.theta, np.inf)[after]
        low, high = (np.take_along_axis(values, ends, axis=1) for ends in (before, after))
        is_left, is_right = (
            (left < theta) & (theta <= self.theta),
            (self.theta < theta) & (theta < right),
        )
        left, low = np.where(is_left, theta, left), np.where(is_left, at_peak, low)
        right, high = np.where(is_right, theta, right), np.where(is_right, at_peak, high)
        return low + (self.theta - left) / (right - left + TINY) * (high - low)

    def _lowest(self, losses: Floats) -> Floats:
        """In each cell, given bounds at its ends."""
        start, rise = losses[:, :-2], np.diff(losses[:, :-1])
        share = np.clip(0.5 - rise / (8 * self.sags), 0, 1)
        last = losses[:, -2] - self.known[-2] + self.known[-1]
        return np.column_stack([start + share * (rise - 4 * self.sags * (1 - share)), last])


def sags(known: Known, points: Floats) -> tuple[Floats, Floats]:
    """Between neighbours, the most that `known` falls below its chord in θ, and the depth of a
    parabola that it stays above."""
    theta = np.exp(points)
    inside = theta[:-1, None] + np.diff(theta)[:, None] * _SHARES
    values = known(np.log(inside).ravel()).reshape(inside.shape)
    gaps = np.maximum(values[:, :1] + (values[:, -1:] - values[:, :1]) * _SHARES - values, TINY)
    # The gap is concave, so next to a sample it stays below the line from the sample before.
    deepest = (2 * gaps[:, 1:-1] - np.minimum(gaps[:, :-2], gaps[:, 2:]))[
        np.arange(len(gaps)), gaps[:, 1:-1].argmax(axis=1)
    ]
    parabola = (gaps[:, 1:-1] / (4 * _SHARES * (1 - _SHARES))[1:-1]).max(axis=1)
    return deepest, 1.1 * parabola


class Views(NamedTuple):
    """Every wanted model's loss is at least its loss at one of these θ, less that one's slack."""

    log_theta: Floats
    slack: Floats
    least_loss: Floats  # of any model there, with the slack taken off


def cover(
    lattice: Lattice, floors: Floors, limit: float, centre: float, excess: Callable[[float], float]
) -> Views:
    """Views for the models whose loss is at most `limit`, the one at `centre` first.

    `floors` are the largest model's. `excess` is about what a good model loses away from `centre`.
    """
    cells = np.flatnonzero(floors.proved[0] <= limit)
    if len(cells) == 0:
        return Views(*np.empty((3, 0)))
    low, high = lattice.points[cells[0]], lattice.points[cells[-1] + 1]
    centre = float(np.clip(centre, low, high))
    tail = lattice.known[-1]
    points = [min(centre, _near_limit(lattice, LEAST_SAG, low))]
    for way, end in ((-1, low), (1, high)):
        here = points[0] if way < 0 else points[-1]
        while way * (end - here) > 0:
            sag = LEAST_SAG + SAG_SHARE * max(excess(here), 0.0)
            if way > 0 and lattice.known_at(np.array([here]))[0] - tail <= sag:
                break
            depth = (
                lattice.sag_at(here)
                if here < lattice.points[-2]
                else (lattice.known_at(np.array([here]))[0] - tail) / 8
            )
            here = float(
                np.clip(here + way * SPACING * min(np.sqrt(sag / max(depth, TINY)), 2), low, high)
            )
            points.insert(0 if way < 0 else len(points), here)
    grid = np.array(points)
    known = lattice.known_at(grid)
    # Past the last point the concave part can only rise.
    gaps = np.concatenate(
        [[0], sags(lattice.known_at, grid)[0], [(known[-1] - tail) * (grid[-1] < high)]]
    )
    slack = np.maximum(gaps[:-1], gaps[1:])
    least = np.interp(np.exp(grid), lattice.theta, floors.concave[0]) + known - slack
    order = np.argsort(np.abs(grid - min(centre, grid[-1])), kind="stable")
    return Views(grid[order], slack[order], least[order])


def _near_limit(lattice: Lattice, gap: float, low: float) -> float:
    """About the log θ from which `known` is within `gap` of its limit."""
    rest = lattice.known[-2] - lattice.known[-1]
    return max(float(lattice.points[-2] + np.log(max(rest, TINY) / gap)), lattice.points[-2], low)
