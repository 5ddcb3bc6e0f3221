"""Every choice of method: how models are fitted, searched and weighed.

Times here are estimates from a problem's shape, so the same call always gives the same kind of
answer. Kernels are imported late: a small fit never loads Numba.
"""

import sys
from contextlib import suppress
from enum import Enum, auto
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from sk_aic._control import Clock, Control, OutOfTime
from sk_aic._design.dataset import Dataset
from sk_aic._design.resampling import Original
from sk_aic._families.base import NormalFamily
from sk_aic._families.likelihood import Cells, MinorisedLikelihood
from sk_aic._families.links import IDENTITY
from sk_aic._fitters import build
from sk_aic._fitters.base import Fitter
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.mixed.normal import MixedLeastSquares
from sk_aic._fitters.refit import Refit
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.tolerances import NEARLY_SINGULAR
from sk_aic._options import Options
from sk_aic._search.resamples import JointEnumeration, cells_per_resample
from sk_aic._subsets.ranking import Ranking
from sk_aic._subsets.space import Space
from sk_aic._types import Flags

if TYPE_CHECKING:
    from sk_aic._search.tree import Tree

# Free terms of a least-squares problem, up to which NumPy enumerates ...
_AS_QUICK_AS_TREE = 13
_AS_QUICK_AS_KERNEL = 15  # for sums
_QUICKER_THAN_COMPILING = 20
_QUICKER_THAN_RECORDING = 22  # where every model is wanted
_AUTO_TERMS, _MOST_TERMS = 20, 31  # ... and up to which weights are summed: unasked, and if asked

# Seconds for fitting every subset in turn, up to which that is ...
_AS_QUICK_AS_SEARCH = 0.03
_AUTO_SECONDS, _MOST_SECONDS = 0.5, 40.0  # ... done for weights: unasked, and if asked

_SMALL_WORK = 1e7  # subsets × rows × (columns / 13)²: half a second of logistic fits
_SMALL_ALLOWANCE = 10
_FIRTH_COST = 40  # of its estimates with several linear predictors, against a plain fit

# Up to these, a resample is quicker in a joint enumeration than in a search of its own.
_JOINT_COLUMNS, _JOINT_CELLS = 40, 2**19

_SECONDS_PER_ENUMERATED_MODEL = 2e-8
_MOST_ANCHOR_BYTES = 2**30  # past this, the additive bound would take more memory than it is worth
_MOST_WEIGHTED_CONDITION = 1e20  # the additive bound takes a pivot of 1e-12 for zero


class Method(Enum):
    ENUMERATE = auto()  # least squares on all subsets at once
    LIST = auto()  # fit each subset in turn
    TREE = auto()
    SAMPLE = auto()
    KEPT = auto()  # the rows of the ranking alone


def make_fitter(options: Options, data: Dataset, position: int, control: Control) -> Fitter:
    setting = build.setting_of(options, data, position)
    if not isinstance(setting.family, NormalFamily):
        return build.maximum_likelihood(data, setting, control)
    if data.groupings:
        return build.mixed_least_squares(data, setting)
    if options.refits:
        return build.refit(data, setting, options.estimator, control)
    return build.least_squares(data, setting)


def choose_search(
    fitter: Fitter, space: Space, ranking: Ranking, weighing: Method | None
) -> Method:
    if not can_search(fitter, space):
        return Method.LIST
    wants_all = ranking.max_delta == np.inf and ranking.n_models >= space.size
    if isinstance(fitter, LeastSquares):
        if wants_all:
            return Method.ENUMERATE if space.n_free <= _QUICKER_THAN_RECORDING else Method.LIST
        is_short = space.n_free <= _AS_QUICK_AS_TREE or (
            space.n_free <= _QUICKER_THAN_COMPILING
            and not _is_compiled("_search.least_squares.kernel", "explore")
        )
        return Method.ENUMERATE if is_short else Method.TREE
    seconds = listing_seconds(fitter, space)
    if wants_all or seconds <= _AS_QUICK_AS_SEARCH:
        return Method.LIST
    # Fits are remembered, so the weights would pay for a listing anyway.
    is_short = seconds <= _AUTO_SECONDS and (
        weighing is Method.LIST
        or "numba" not in sys.modules
        or not _is_compiled("_search.glm.kernel", "explore")
    )
    return Method.LIST if is_short else Method.TREE


def needs_stepwise_first(fitter: Fitter, space: Space, seconds_left: float) -> bool:
    """Whether a listing might be cut short."""
    return space.listed is None and 10 * listing_seconds(fitter, space) > seconds_left


def can_search(fitter: Fitter, space: Space) -> bool:
    return space.listed is None and not isinstance(fitter, Refit)


def make_tree(
    fitter: Fitter, space: Space, near: Flags, cutoff: float, control: Control
) -> "Tree | None":
    """For the models that score up to `cutoff`, if there can be any. `near` is a good one."""
    with control.paused():
        from sk_aic._search.least_squares.tree import LeastSquaresTree, MixedTree
        from sk_aic._search.minorised import minorised_tree
        from sk_aic._search.monotone import MonotoneTree

    if isinstance(fitter, LeastSquares):
        return LeastSquaresTree(fitter, space)
    views = fitter.views(near, cutoff, control)
    if views is not None and len(views.slack) == 0:
        return None
    if isinstance(fitter, MixedLeastSquares) and views is not None:
        return MixedTree(fitter, space, views)
    if not isinstance(fitter, MaximumLikelihood):
        return MonotoneTree(fitter, space)
    if isinstance(fitter.likelihood, MinorisedLikelihood):
        return minorised_tree(fitter, space, cutoff, control) or MonotoneTree(fitter, space)
    with control.paused():
        from sk_aic._search.glm.tree import CellTree, anchor_bytes

    cells = fitter.likelihood.cells(fitter.null.extras[0])
    if cells and anchor_bytes(fitter) <= _MOST_ANCHOR_BYTES and _keeps_pivots(fitter, cells):
        return CellTree(fitter, space, fitter.least_losses(near[None], control)[0], views)
    return MonotoneTree(fitter, space)


def _keeps_pivots(fitter: MaximumLikelihood, cells: Cells) -> bool:
    """Large counts can drown the rows on which two near copies differ."""
    spread = max((cells.counts[1:] / fitter.likelihood.weights).max(), 1.0)
    return bool(fitter.geometry.basis_condition * spread <= _MOST_WEIGHTED_CONDITION)


def joint_enumeration(
    options: Options, fitters: list[Fitter], space: Space, source: Original
) -> JointEnumeration | None:
    """For a bootstrap, if the problem is small and every resample has the same n and candidates."""
    fitter, geometry, weights = fitters[0], fitters[0].geometry, fitters[0].setting.weights
    if len(fitters) > 1 or options.parsimony_margin > 0 or not isinstance(fitter, LeastSquares):
        return None
    if not geometry.is_independent or (weights.are_given and weights.kind == "sampling"):
        return None
    if geometry.n_columns > _JOINT_COLUMNS or cells_per_resample(fitter, space) > _JOINT_CELLS:
        return None
    return JointEnumeration(fitter, space, source)


def choose_weighing(
    options: Options, fitters: list[Fitter], space: Space, clock: Clock
) -> list[Method | None]:
    """Weights need every family, or none."""
    if not options.compute_weights:
        return [None] * len(fitters)
    methods = [
        _weighing(options, fitter, space, shifts_to_mean(fitter, fitters), clock)
        for fitter in fitters
    ]
    return [None] * len(fitters) if None in methods else methods


def shifts_to_mean(fitter: Fitter, fitters: list[Fitter]) -> bool:
    """Whether its intercept must become that of the mean, to be averaged with the others'."""
    own = fitter.family
    return any(
        o.family.link == own.link and o.family.intercept_meaning != own.intercept_meaning
        for o in fitters
    )


def sums_in_kernel(n_free: int) -> bool:
    if n_free <= _AS_QUICK_AS_KERNEL:
        return False
    return n_free > _QUICKER_THAN_COMPILING or _is_compiled("_inference.tail", "sum_tail")


def listing_seconds(fitter: Fitter, space: Space) -> float:
    share = min(space.rules.max_size / max(len(space.rules.root), 1), 0.5)
    return space.size * fitter.seconds_at(share * fitter.geometry.n_columns)


def _weighing(
    options: Options, fitter: Fitter, space: Space, shifts: bool, clock: Clock
) -> Method | None:
    if options.weights_over == "kept":
        return Method.KEPT
    if not can_search(fitter, space):
        return Method.LIST
    insists, seconds = options.insists_on_weights, listing_seconds(fitter, space)
    limit = _AUTO_SECONDS * (_SMALL_ALLOWANCE if _is_small(fitter, space) else 1)
    if insists:
        limit = max(limit, min(_MOST_SECONDS, options.max_time * 2 / 3))
    if isinstance(fitter, LeastSquares) and _suits_enumeration(fitter.geometry, space, seconds):
        limit /= 1 if insists else 10  # least-squares searches are so quick that this would show
        is_linear = fitter.family.link == IDENTITY or not (options.average or shifts)
        if is_linear and space.n_free <= (_MOST_TERMS if insists else _AUTO_TERMS):
            is_sparse = seconds < 2.0**space.n_free * _SECONDS_PER_ENUMERATED_MODEL
            return Method.LIST if is_sparse else Method.ENUMERATE
    is_close = not insists and seconds <= limit < seconds * _FIRTH_COST
    if is_close and _has_dear_estimates(fitter, clock):
        return None
    if seconds <= limit:
        return Method.LIST
    return Method.SAMPLE if insists else None


def _is_small(fitter: Fitter, space: Space) -> bool:
    """A problem of a given shape has its weights unasked in the dearer families too."""
    if not isinstance(fitter, MaximumLikelihood):
        return False
    breadth = max(min(fitter.geometry.n_columns + 1, 60) / 13, 1.0)
    return space.size * max(fitter.n_rows, 400) * breadth**2 <= _SMALL_WORK


def _has_dear_estimates(fitter: Fitter, clock: Clock) -> bool:
    """Weights come with averages, and those need Firth's estimates of every separated model."""
    if fitter.n_predictors == 1:
        return False
    with suppress(OutOfTime):  # the search will then stop too, and say so
        fitter.prepare(clock)
    return fitter.knows_largest and bool(fitter.diverging_terms(fitter.geometry.widths > 0).any())


def _suits_enumeration(geometry: Geometry, space: Space, listing_seconds: float) -> bool:
    """Beside near copies of a column, an enumeration loses digits of the averaged errors.

    Deciding those columns first limits the loss, which groups and forced terms can prevent.
    """
    if geometry.condition < NEARLY_SINGULAR or not geometry.is_independent:
        return True
    can_go_first = geometry.widths.max() == 1 and space.n_free == len(geometry.widths)
    return geometry.design_condition < NEARLY_SINGULAR or (
        can_go_first and listing_seconds > _AUTO_SECONDS
    )


def _is_compiled(module: str, entry: str) -> bool:
    from sk_aic._compiled.jit import is_compiled

    return is_compiled(getattr(import_module(f"sk_aic.{module}"), entry))
