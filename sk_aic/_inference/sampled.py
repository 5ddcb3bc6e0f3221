"""Sums estimated by sampling, where there are too many candidates to visit.

Independent chains run on a least-squares stand-in for the family, and their draws are refitted
and reweighted. For least squares itself all those weights are equal. The spread between the
chains gives the Monte Carlo error.
"""

from math import hypot
from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._inference.chains import (
    N_CHAINS,
    WANTED_ERROR,
    Draws,
    Sampler,
    pooled_total,
    standard_error,
)
from sk_aic._inference.metropolis import Walkers
from sk_aic._inference.modes import BestWithin, ModeFinder
from sk_aic._inference.sums import (
    Purpose,
    Sampled,
    Sums,
    Voters,
    Weighed,
    log_sum_exp,
    merge,
    sum_models,
)
from sk_aic._linalg.dependence import distinct, unique_rows
from sk_aic._search.guesses import stand_in_near
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats

FEWEST_CHAINS = 8  # that must finish in time for an error to mean anything
_MOST_CHAINS = 512
_FIRST_SHARE = 0.25  # of the budget, for the chains that always run
_FEWEST_DRAWS, _MOST_DRAWS = 4, 64  # a chain
_ENOUGH_DRAWS = 12  # to refit, if they lie far apart
_PILOT_CHAINS, _MOST_PILOT_DRAWS = 8, 32
_FEWEST_FOR_PILOT = 500  # fits in the budget
_BLUR = 1e-8  # is added to a smaller loss, which the tableau's rounding would swamp
_RIDGE = 0.5  # so that a term which few pilot draws differ in is hardly corrected
_STRAY_PRIOR = 1e-3  # a sum of squares; where draws seldom differ, their slope stays near 1
_LEAST_EFFICIENCY = 0.2  # of reweighting; under it, the stand-in does not resemble the family
_LEAST_COUNTED = 0.02  # share of draws; the rest repeat a model or hold a redundant term
_FEWEST_WALKING_FITS = 5000  # with fewer, even a poor stand-in serves better than real fits
_MOST_WALKING_FITS = 20_000  # separated fits take longer than is estimated
_FEWEST_SCANS, _LONGEST_STRIDE = 3, 32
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


class Chain(NamedTuple):
    draws: Draws
    held: Floats  # per term, the share of the refitted draws that hold it
    sums: Sums  # its weight is the mean ratio of true to stand-in weight over the draws
    voters: Voters  # the distinct draws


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
    is_blurred = fitter.is_own_stand_in and best.r2[0] > 1 - _BLUR
    problem.gram[-1, len(problem.gram) - 1] += is_blurred * _BLUR
    modes = ModeFinder(problem, rules, best, best_within, control).find()
    overlaps = bool((geometry.widths[geometry.entangled] > 1).any())
    problem = problem._replace(takes_redundant=overlaps)
    sampler = Sampler(problem, rules, modes, budget.seed, control)
    rank = int(geometry.widths @ best.members[0])
    pace = _pace(fitter, sampler, rank, budget.seconds)
    is_true = fitter.is_own_stand_in and geometry.is_independent and not is_blurred
    n_fits = budget.seconds / pace.fitting
    has_pilot = not is_true and n_fits >= _FEWEST_FOR_PILOT
    can_reweight = not has_pilot or _can_reweight(fitter, space, sampler, best, pace)
    if not can_reweight and n_fits >= _FEWEST_WALKING_FITS:
        with control.reserving(control.left / 4):  # for the draws' coefficients
            walkers = Walkers(fitter, space, modes, budget.seed, control)
            draws = walkers.run(min(n_fits, _MOST_WALKING_FITS))
        chains = [_reweight(fitter, space, own, 1, purpose, control) for own in draws]
        return _pool(fitter, chains, *pooled_total(draws), best)
    chains = _run_chains(fitter, space, sampler, pace, purpose, budget)
    return _pool(fitter, chains, *sampler.log_total([chain.draws for chain in chains]), best)


def _can_reweight(fitter: Fitter, space: Space, sampler: Sampler, best: Models, pace: Pace) -> bool:
    """Whether the stand-in, once it is calibrated, serves. A few draws tell."""
    n_draws = min(pace.n_draws, _MOST_PILOT_DRAWS)
    pilot = np.vstack([sampler.draw(n_draws, _FEWEST_SCANS).members for _ in range(_PILOT_CHAINS)])
    counted = fitter.candidates(space.only_firsts(pilot))[0]
    members = distinct(np.vstack([best.members[:_PILOT_CHAINS], counted]))
    efficiency = _calibrate(fitter, sampler, members)
    return efficiency >= _LEAST_EFFICIENCY and len(counted) >= _LEAST_COUNTED * len(pilot)


def _calibrate(fitter: Fitter, sampler: Sampler, members: Flags) -> float:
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
) -> list[Chain]:
    """Until the error is small or the budget is spent. A fitter remembers the models it has met."""
    control = budget.control
    chains: list[Chain] = []
    met: set[bytes] = set()
    try:
        with control.reserving(min(1.0, control.left / 4)):  # for the total
            while len(chains) < _MOST_CHAINS:
                control.check()
                draws = sampler.draw(pace.n_draws * pace.stride, pace.scans)
                chains.append(_reweight(fitter, space, draws, pace.stride, purpose, control))
                met.update(map(bytes, chains[-1].voters.members))
                spent = (len(chains) * pace.moving + len(met) * pace.fitting) / budget.seconds
                control.report("sampling", min(max(spent, len(chains) / _MOST_CHAINS), 1.0))
                if len(chains) >= N_CHAINS and (spent >= 1 or _is_precise(chains)):
                    break
    except OutOfTime:
        if len(chains) < FEWEST_CHAINS:
            raise
    return chains


def _pace(fitter: Fitter, sampler: Sampler, rank: int, seconds: float) -> Pace:
    n_terms, size = len(sampler.anchor), len(sampler.tableau.problem.gram)
    scans, fitting = int(np.clip(2**8 / n_terms, _FEWEST_SCANS, 16)), fitter.seconds_at(rank)
    per_column = _SECONDS_PER_CELL * size * rank * fitter.n_predictors
    per_draw = per_column * rank + scans * (per_column * size / 4 + _SECONDS_PER_TERM * n_terms)
    stride = int(np.clip(fitting / per_draw / 2, 1, _LONGEST_STRIDE))
    affordable = _FIRST_SHARE * seconds / (N_CHAINS * (fitting + stride * per_draw))
    n_draws = int(np.clip(affordable, _FEWEST_DRAWS, max(_MOST_DRAWS // stride, _ENOUGH_DRAWS)))
    return Pace(scans, stride, n_draws, n_draws * stride * per_draw, fitting)


def _is_precise(chains: list[Chain]) -> bool:
    """Asked only now and then, as stopping at any lucky moment would understate the error."""
    return len(chains) % (N_CHAINS // 2) == 0 and _importance(chains)[1].max() <= WANTED_ERROR


def _reweight(
    fitter: Fitter, space: Space, draws: Draws, stride: int, purpose: Purpose, control: Control
) -> Chain:
    """A draw that is no candidate, or not the first form of its model, gets no weight."""
    taken, scores = draws.members[::stride], draws.scores[::stride]
    first, which = unique_rows(taken)
    members, factors = taken[first], np.log(np.bincount(which) / len(which)) + scores[first] / 2
    log_factors = dict(zip(map(bytes, members), factors, strict=True))
    models, estimates = fitter.estimate(space.only_firsts(members), control)
    log_weights = np.array([log_factors[bytes(row)] for row in models.members]) - models.score / 2
    voters = Voters(models.members, log_weights, estimates)
    return Chain(draws, taken.mean(axis=0), sum_models(fitter, voters, purpose), voters)


def _pool(
    fitter: Fitter, chains: list[Chain], log_total: float, total_error: float, best: Models
) -> Weighed:
    """`log_total` is that of the stand-in. No estimate may fall below what is known exactly."""
    sums = merge(fitter.geometry, [chain.sums for chain in chains])
    log_weight = max(
        sums.log_weight + log_total - np.log(len(chains)), log_sum_exp(-best.score / 2)
    )
    if not np.isfinite(log_weight + sums.log_weight):
        raise OutOfTime
    voters = Voters.joined([chain.voters for chain in chains])
    unmet = 1 / sum(len(chain.draws.scores) for chain in chains)  # a share that no draw may show
    weight_error = hypot(total_error, float(standard_error(_ratios(chains))), unmet)
    return Weighed(
        sums._replace(log_weight=log_weight),
        voters._replace(log_weights=voters.log_weights + log_weight - sums.log_weight),
        None,
        Sampled(*_importance(chains), weight_error),
    )


def _ratios(chains: list[Chain]) -> Floats:
    """Each chain's weight, against the mean."""
    log_weights = np.array([chain.sums.log_weight for chain in chains])
    return len(chains) * np.exp(log_weights - log_sum_exp(log_weights))


def _importance(chains: list[Chain]) -> tuple[Floats, Floats]:
    """With its error. The conditional probabilities are far less noisy than the draws, so how far
    the draws stray from them is a control variate."""
    ratios, presents = _ratios(chains), np.array([chain.sums.present for chain in chains])
    present = ratios @ presents / len(chains)
    misses = ratios[:, None] * (presents - present)
    strays = np.array([chain.held - chain.draws.inclusion for chain in chains])
    centred = strays - strays.mean(axis=0)
    spread, shared = (centred**2).sum(axis=0), (centred * misses).sum(axis=0)
    slope = np.clip((shared + _STRAY_PRIOR) / (spread + _STRAY_PRIOR), 0.0, 1.0)
    present -= slope * strays.mean(axis=0)
    return np.clip(present, 0.0, 1.0), standard_error(misses - slope * strays)
