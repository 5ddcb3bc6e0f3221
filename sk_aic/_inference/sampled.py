"""Sums estimated by sampling, where there are too many candidates to visit.

Independent chains run on a least-squares stand-in for the family, and their draws are refitted
and reweighted. For least squares itself all those weights are equal. The spread between the
chains gives the Monte Carlo error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._fitters.calibration import calibrate
from sk_aic._inference.chains import (
    N_CHAINS,
    WANTED_ERROR,
    Sampler,
    pooled_total,
)
from sk_aic._inference.metropolis import Walkers, fewest_steps
from sk_aic._inference.modes import BestWithin, ModeFinder
from sk_aic._inference.pooling import Chain, importance_of, pool, reweight
from sk_aic._inference.sums import (
    Purpose,
    Weighed,
)
from sk_aic._linalg.dependence import distinct
from sk_aic._search.guesses import stand_in_near
from sk_aic._search.heuristics import Descent
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.space import Space
from sk_aic._types import Flags

_FEWEST_CHAINS = 8  # that must finish in time for an error to mean anything
_MOST_CHAINS = 512
_FIRST_SHARE = 0.25  # of the budget, for the chains that always run
_FEWEST_DRAWS, _MOST_DRAWS = 4, 64  # a chain
_MOST_REFITS = 16  # a chain, where they cost more than its draws
_PILOT_CHAINS, _MOST_PILOT_DRAWS = 8, 32
_FEWEST_FOR_PILOT = 500  # fits in the budget
_BLUR = 1e-8  # is added to a smaller loss, which the tableau's rounding would swamp
_DOUBTFUL_COST = 12.0  # of flipping a term; under it, a real fit corrects the stand-in
_RIDGE = 0.5  # so that a term which few pilot draws differ in is hardly corrected
_LEAST_EFFICIENCY = 0.2  # of reweighting; under it, the stand-in does not resemble the family
_LEAST_COUNTED = 0.02  # share of draws; the rest repeat a model or hold a redundant term
_MOST_WALKING_FITS = 12_000  # separated fits take longer than is estimated
_FEWEST_SCANS, _LONGEST_STRIDE = 3, 8
_SECONDS_PER_TERM = 3e-7  # of a scan
_SECONDS_PER_CELL = 5e-10  # of the tableau, when a column enters or leaves


class Budget(NamedTuple):
    seconds: float  # estimated, so that a seed always gives the same draws
    seed: int
    control: Control


class Pace(NamedTuple):
    scans: int  # from one draw to the next
    stride: int  # draws from one that is refitted to the next
    n_draws: int  # that are refitted, of each chain
    moving: float  # estimated seconds a chain ...
    fitting: float  # ... and a fit


def sample(
    fitter: Fitter,
    space: Space,
    best: Models,
    best_within: BestWithin,
    purpose: Purpose,
    budget: Budget,
) -> Weighed:
    """`best` holds the family's ranked models."""
    rules, control, geometry = space.search_rules, budget.control, fitter.geometry
    problem = stand_in_near(fitter, rules, best.members[0], control)
    rank = int(geometry.widths @ best.members[0])
    n_fits = budget.seconds / fitter.seconds_at(rank)
    if not fitter.is_own_stand_in:
        costs = Descent(problem, rules, control).costs(best.members[0])
        doubtful = (costs < _DOUBTFUL_COST) & (costs.argsort().argsort() < n_fits / 3)
        problem.bias[:] += calibrate(fitter, best.members[0], costs, doubtful, control)
    is_blurred = fitter.is_own_stand_in and best.r2[0] > 1 - _BLUR
    problem.gram[-1, len(problem.gram) - 1] += is_blurred * _BLUR
    modes = ModeFinder(problem, rules, best, best_within, control).find()
    overlaps = bool((geometry.widths[geometry.entangled] > 1).any())
    problem = problem._replace(takes_redundant=overlaps)
    sampler = Sampler(problem, rules, modes, budget.seed, control)
    pace = _pace(fitter, sampler, rank, budget.seconds)
    is_true = fitter.is_own_stand_in and geometry.is_independent and not is_blurred
    has_pilot = not is_true and n_fits >= _FEWEST_FOR_PILOT
    can_reweight = not has_pilot or _can_reweight(fitter, space, sampler, best, pace)
    if not can_reweight and n_fits >= N_CHAINS * fewest_steps(space):
        with control.reserving(control.left / 3):  # for the draws' coefficients
            walkers = Walkers(fitter, space, modes, budget.seed, control)
            draws = walkers.run(min(n_fits, _MOST_WALKING_FITS))
        chains = _in_time(reweight(fitter, space, own, 1, purpose, control) for own in draws)
        return pool(fitter, space, chains, *pooled_total(draws), best)
    with control.reserving(min(1.0, control.left / 4)):  # for the total
        chains = _in_time(_run_chains(fitter, space, sampler, pace, purpose, budget))
    return pool(fitter, space, chains, *sampler.log_total([chain.draws for chain in chains]), best)


def _in_time(coming: Iterator[Chain]) -> list[Chain]:
    chains = []
    try:
        for chain in coming:
            chains.append(chain)
    except OutOfTime:
        if len(chains) < _FEWEST_CHAINS:
            raise
    return chains


def _can_reweight(fitter: Fitter, space: Space, sampler: Sampler, best: Models, pace: Pace) -> bool:
    """Whether the stand-in, once it is calibrated, serves. A few draws tell."""
    diverging = fitter.diverging_terms(best.members[0])
    is_flat = diverging.any() and (diverging == best.members[0]).all()  # complete separation
    n_draws = min(pace.n_draws, _MOST_PILOT_DRAWS)
    pilot = np.vstack([sampler.draw(n_draws, _FEWEST_SCANS).members for _ in range(_PILOT_CHAINS)])
    counted = fitter.candidates(space.only_firsts(pilot))[0]
    members = distinct(np.vstack([best.members[:_PILOT_CHAINS], counted]))
    efficiency = _regress_errors(fitter, sampler, members)
    is_wasteful = efficiency < _LEAST_EFFICIENCY or len(counted) < _LEAST_COUNTED * len(pilot)
    return not (is_flat or is_wasteful)


def _regress_errors(fitter: Fitter, sampler: Sampler, members: Flags) -> float:
    """Add to the stand-in the part of its error that is a sum over terms, as real fits of these
    subsets show it. Returns the efficiency of reweighting that the rest of the error allows."""
    models = fitter.fit(members, sampler.control)
    errors = models.score - sampler.scores(models.members)
    members, errors = models.members[np.isfinite(errors)], errors[np.isfinite(errors)]
    centred, errors = members - members.mean(axis=0), errors - errors.mean()
    inverse = np.linalg.inv(centred @ centred.T + _RIDGE * np.eye(len(errors)))
    dual = inverse @ errors
    left_out = dual / inverse.diagonal()  # each one's residual, had it not been among them
    if left_out.std() < errors.std():
        sampler.tableau.problem.bias[:] += dual @ centred
        errors = left_out
    ratios = np.exp((errors.min() - errors) / 2)
    return float(ratios.mean() ** 2 / (ratios**2).mean())


def _run_chains(
    fitter: Fitter, space: Space, sampler: Sampler, pace: Pace, purpose: Purpose, budget: Budget
) -> Iterator[Chain]:
    """Until the error is small or the budget is spent. A fitter remembers the models it has met."""
    control, chains, met = budget.control, list[Chain](), set[bytes]()
    while len(chains) < _MOST_CHAINS:
        control.check()
        draws = sampler.draw(pace.n_draws * pace.stride, pace.scans)
        chains.append(reweight(fitter, space, draws, pace.stride, purpose, control))
        yield chains[-1]
        met.update(map(bytes, chains[-1].voters.members))
        spent = (len(chains) * pace.moving + len(met) * pace.fitting) / budget.seconds
        control.report("sampling", min(max(spent, len(chains) / _MOST_CHAINS), 1.0))
        if len(chains) >= N_CHAINS and (spent >= 1 or _is_precise(chains)):
            return


def _pace(fitter: Fitter, sampler: Sampler, rank: int, seconds: float) -> Pace:
    n_terms, size = len(sampler.anchor), len(sampler.tableau.problem.gram)
    scans, fitting = int(np.clip(2**8 / n_terms, _FEWEST_SCANS, 16)), fitter.seconds_at(rank)
    per_column = _SECONDS_PER_CELL * size * rank * fitter.n_predictors
    per_draw = per_column * rank + scans * (per_column * size / 4 + _SECONDS_PER_TERM * n_terms)
    stride, most = 1, _MOST_DRAWS
    if not fitter.is_own_stand_in:
        # Scans over terms that overlap take several times their estimate.
        longest = 2 if sampler.tableau.problem.takes_redundant else _LONGEST_STRIDE
        stride, most = int(np.clip(fitting / per_draw / 2, 2, longest)), _MOST_REFITS
    affordable = _FIRST_SHARE * seconds / (N_CHAINS * (fitting + stride * per_draw))
    n_draws = int(np.clip(affordable, _FEWEST_DRAWS, most))
    return Pace(scans, stride, n_draws, n_draws * stride * per_draw, fitting)


def _is_precise(chains: list[Chain]) -> bool:
    """Asked only now and then, as stopping at any lucky moment would understate the error."""
    return len(chains) % (N_CHAINS // 2) == 0 and importance_of(chains)[1].max() <= WANTED_ERROR
