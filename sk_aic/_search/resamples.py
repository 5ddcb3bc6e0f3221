"""The best subset in many resamples of one small least-squares problem, all at once.

A search of a dozen terms is nearly all overhead. Here resamples share it: they differ only in their
Gram matrices, which go side by side through one enumeration.
"""

from collections.abc import Iterator

import numpy as np

from sk_aic._design.resampling import Original
from sk_aic._families.base import NormalFamily
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._linalg.tolerances import gram_is_accurate
from sk_aic._subsets.rules import KEPT, OPEN, list_subsets
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**20  # a batch should stay in the processor's cache
_MOST_IN_BATCH = 64
_NEARLY_TIED = 1e-5  # ten times the error that a Gram matrix may leave in a score
_RIDGE = 1e-12  # lets a singular matrix be inverted, into one that is plainly too large


class JointEnumeration:
    def __init__(self, fitter: LeastSquares, space: Space, source: Original) -> None:
        geometry, self.source, self.n = fitter.geometry, source, fitter.n
        self.forced, self.free = _levels(fitter, space)
        self.widths, self.owner, self.columns = geometry.widths, geometry.owner, geometry.columns
        self.centre, self.scale = geometry.centre, geometry.scale
        self.has_intercept = fitter.setting.intercept
        self.shapes = _shapes(fitter, space)
        self.step = min(max(_BATCH_CELLS // _cells(self.shapes), 1), _MOST_IN_BATCH)
        # Their places in a Gram matrix, which starts with the intercept and ends with y.
        own = [np.flatnonzero(self.owner == term) + 1 for term in [*self.forced, *self.free]]
        self.order = np.concatenate([[0] * self.has_intercept, *own, [-1]]).astype(int)
        self.unit = fitter.total_weight**-0.5  # of the intercept's column
        self.rows = self._standardised_rows(fitter)
        # A model scores n log(loss × its price), plus a constant.
        self.prices, lowest = np.full(2 ** len(self.free), np.inf), fitter.penalty.min()
        for subsets in list_subsets(space.rules) if space.listed is None else [space.listed]:
            members, _, ranks = fitter.candidates(subsets)
            codes = members[:, self.free] @ (1 << np.arange(len(self.free)))
            with np.errstate(over="ignore"):
                self.prices[codes] = np.exp((fitter.penalty[ranks] - lowest) / self.n)

    def solve(self, seeds: Ints) -> Iterator[tuple[Flags, Floats] | None]:
        """Per resample, the best subset with its intercept and slopes.

        None where that takes more care: for a tie, a lost level or nearly dependent columns.
        """
        step = min(self.step, len(seeds))
        triangle = [np.empty((height, length * step)) for height, length in self.shapes]
        for own in np.split(seeds, range(step, len(seeds), step)):
            grams = np.array([(self.rows.T * self.source.draw(seed)) @ self.rows for seed in own])
            is_sound = self._are_accurate(grams)
            grams[~is_sound] = np.eye(grams.shape[1])
            codes = self._best_codes(self._losses(grams, triangle))
            members = np.zeros((len(grams), len(self.widths)), dtype=bool)
            members[:, self.forced] = True
            members[:, self.free] = (codes[:, None] >> np.arange(len(self.free))) & 1
            solved = zip(members, self._coefficients(grams, members), strict=True)
            for best, is_clear in zip(solved, is_sound & (codes >= 0), strict=True):
                yield best if is_clear else None

    def _standardised_rows(self, fitter: LeastSquares) -> Floats:
        """Of `[1, X, y]`, such that each column has unit norm in the whole data."""
        data, family = self.source.data, fitter.family
        assert isinstance(family, NormalFamily)
        y = family.transform(data.response.values)[0] - (0 if data.offset is None else data.offset)
        centred = np.column_stack([self.source.matrix[:, self.columns], y]) - self.centre
        rows = np.column_stack([np.full(len(y), self.unit), centred / self.scale])
        return rows * np.sqrt(data.weights.values / data.weights.repeats)[:, None]

    def _are_accurate(self, grams: Floats) -> Flags:
        used = grams[:, self.order[:, None], self.order] + _RIDGE * np.eye(len(self.order))
        conditions = np.abs(np.linalg.inv(used).diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.array([gram_is_accurate(own, self.n, for_speed=True) for own in conditions])

    def _losses(self, grams: Floats, triangle: list[Floats]) -> Floats:
        """Models × resamples. Bit i of a model's place says whether it holds free term i.

        `triangle` takes the rows of every model's residual Gram matrix, from the diagonal on. The
        models so far stay as those without the next term, and those with it are written after.
        """
        count = len(grams)
        for i, row in enumerate(triangle):
            row[:, :count] = grams[:, self.order[i], self.order[i:]].T
        start = self.has_intercept + self.widths[self.forced].sum()
        for column in range(start):
            _project_out(triangle[column:], slice(count), slice(count))
        for width in self.widths[self.free].tolist():
            without, holding = slice(count), slice(count, 2 * count)
            for column in range(start, start + width):
                _project_out(triangle[column:], holding if column > start else without, holding)
            start, count = start + width, 2 * count
        return triangle[-1][0, :count].reshape(-1, len(grams))

    def _best_codes(self, losses: Floats) -> Ints:
        """-1 for a tie."""
        losses *= self.prices[:, None]
        scores = np.ascontiguousarray(losses.T)
        codes, each = scores.argmin(axis=1), np.arange(len(scores))
        lowest, scores[each, codes] = scores[each, codes], np.inf
        return np.where(scores.min(axis=1) > lowest * (1 + _NEARLY_TIED / self.n), codes, -1)

    def _coefficients(self, grams: Floats, members: Flags) -> Floats:
        """Resamples × (intercept, design columns)."""
        active = np.column_stack([np.full(len(grams), self.has_intercept), members[:, self.owner]])
        identity = np.eye(active.shape[1])
        system = np.where(active[:, None] & active[:, :, None], grams[:, :-1, :-1], identity)
        solution = np.linalg.solve(system, (grams[:, :-1, -1] * active)[..., None])[..., 0]
        solution = solution * self.scale[-1] / np.append(1 / self.unit, self.scale[:-1]) + 0.0
        slopes, coef = solution[:, 1:], np.zeros((len(grams), 1 + self.source.matrix.shape[1]))
        coef[:, 0] = solution[:, 0] + self.centre[-1] - (slopes * self.centre[:-1]).sum(axis=1)
        coef[:, 1 + self.columns] = slopes
        return coef


def cells_per_resample(fitter: LeastSquares, space: Space) -> int:
    return _cells(_shapes(fitter, space))


def _project_out(triangle: list[Floats], source: slice, target: slice) -> None:
    """The column of the first row, from the later ones."""
    first = triangle[0][:, source]
    loadings = first[1:] / first[0]
    for i, row in enumerate(triangle[1:]):
        np.subtract(row[:, source], first[i + 1] * loadings[i:], out=row[:, target])


def _levels(fitter: LeastSquares, space: Space) -> tuple[Ints, Ints]:
    """The forced terms, and the free ones with the narrowest last, where models are most."""
    free = np.flatnonzero(space.rules.root == OPEN)
    order = np.argsort(-fitter.geometry.widths[free], kind="stable")
    return np.flatnonzero(space.rules.root == KEPT), free[order]


def _shapes(fitter: LeastSquares, space: Space) -> list[tuple[int, int]]:
    """Per row of the triangle, its entries and the models that it is needed for."""
    widths, (forced, free) = fitter.geometry.widths, _levels(fitter, space)
    lengths = [1] * (fitter.setting.intercept + widths[forced].sum())
    for level, width in enumerate(widths[free].tolist()):
        lengths += [2**level] + [2 ** (level + 1)] * (width - 1)
    lengths.append(2 ** len(free))
    return [(len(lengths) - i, length) for i, length in enumerate(lengths)]


def _cells(shapes: list[tuple[int, int]]) -> int:
    return sum(height * length for height, length in shapes)
