"""Sums estimated by sampling, where there are too many candidates to visit.

Independent chains run on a least-squares stand-in for the family, and their draws are refitted
and reweighted. For least squares itself all those weights are equal. The spread between the
chains gives the Monte Carlo error.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._inference.chains import N_CHAINS, Draws, Sampler, pooled_total, standard_error
from sk_aic._inference.metropolis import Walkers
from sk_aic._inference.modes import BestWithin, find_modes
from sk_aic._inference.sums import Purpose, Sums, Voters, Weighed, log_sum_exp, merge, sum_models
from sk_aic._linalg.dependence import unique_rows
from sk_aic._search.guesses import stand_in_near
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

FEWEST_CHAINS = 8  # that must finish in time for an error to mean anything
WANTED_ERROR = 0.004  # of every importance; rounds of chains are added to reach it ...
_MOST_ROUNDS = 4  # ... up to this many, and within the budget
_FEWEST_DRAWS, _MOST_DRAWS = 4, 64  # a chain
_LEAST_EFFICIENCY = 0.2  # of reweighting; under it, the stand-in does not resemble the family
_FEWEST_WALKING_FITS = 5000  # with fewer, even a poor stand-in serves better than real fits
_SECONDS_PER_CELL = 3e-10  # of the tableau, when a column enters or leaves


class Budget(NamedTuple):
    seconds: float  # estimated, so that a seed always gives the same draws
    seed: int
    control: Control


class Chain(NamedTuple):
    draws: Draws
    sums: Sums  # its weight is the mean ratio of true to stand-in weight over the draws
    present: Floats  # a better estimate than that in `sums`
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
    rules, control = space.search_rules, budget.control
    problem = stand_in_near(fitter, rules, best.members[0], control)
    modes = find_modes(fitter, problem, rules, best, best_within, control)
    geometry = fitter.geometry
    overlaps = bool((geometry.widths[geometry.entangled] > 1).any())
    sampler = Sampler(
        problem._replace(takes_redundant=overlaps), rules, modes, budget.seed, control
    )
    rank = int(geometry.widths @ best.members[0])
    n_fits = budget.seconds / fitter.seconds_at(rank)
    if (
        not fitter.is_own_stand_in
        and n_fits >= _FEWEST_WALKING_FITS
        and _misleads(fitter, sampler, best)
    ):
        with control.reserving(control.left / 4):  # for the draws' coefficients
            draws = Walkers(fitter, space, modes, budget.seed, control).run(
                int(min(n_fits, 2**15) / N_CHAINS)
            )
        chains = [_reweight(fitter, space, own, purpose, control) for own in draws]
        return _pool(fitter, chains, *pooled_total(draws), best)
    chains = _run_chains(fitter, space, sampler, rank, purpose, budget)
    return _pool(fitter, chains, *sampler.log_total([chain.draws for chain in chains]), best)


def _misleads(fitter: Fitter, sampler: Sampler, best: Models) -> bool:
    """Whether the stand-in's errors vary widely, over a few draws and the best model."""
    pilots = [sampler.draw(16, 2) for _ in range(8)]
    members = np.vstack([best.members[:1], *(draws.members for draws in pilots)])
    expected = dict(
        zip(
            map(bytes, members),
            np.hstack([sampler.anchor_score, *(d.scores for d in pilots)]),
            strict=True,
        )
    )
    models = fitter.fit(members, sampler.control)
    log_ratios = (np.array([expected[bytes(row)] for row in models.members]) - models.score) / 2
    ratios = np.exp(log_ratios - log_ratios.max())
    return bool(ratios.mean() ** 2 < _LEAST_EFFICIENCY * (ratios**2).mean())


def _run_chains(
    fitter: Fitter, space: Space, sampler: Sampler, rank: int, purpose: Purpose, budget: Budget
) -> list[Chain]:
    n_terms, size = len(space.rules.root), len(sampler.tableau.problem.gram)
    thinning = int(np.clip(2**9 / n_terms, 4, 16))
    moving = _SECONDS_PER_CELL * size * rank * fitter.n_predictors * (rank + thinning * size / 4)
    affordable = budget.seconds / (N_CHAINS * (fitter.seconds_at(rank) + moving))  # draws a chain
    n_draws, control = int(np.clip(affordable, _FEWEST_DRAWS, _MOST_DRAWS)), budget.control
    chains: list[Chain] = []
    try:
        with control.reserving(min(1.0, control.left / 4)):  # for the total
            for _ in range(int(np.clip(affordable / n_draws, 1, _MOST_ROUNDS))):
                for _ in range(N_CHAINS):
                    control.check()
                    draws = sampler.draw(n_draws, thinning)
                    chains.append(_reweight(fitter, space, draws, purpose, control))
                    control.report("sampling", min(len(chains) / N_CHAINS, 1.0))
                if _importance(chains)[1].max() <= WANTED_ERROR:
                    break
    except OutOfTime:
        if len(chains) < FEWEST_CHAINS:
            raise
    return chains


def _reweight(
    fitter: Fitter, space: Space, draws: Draws, purpose: Purpose, control: Control
) -> Chain:
    """A draw that is no candidate, or not the first form of its model, gets no weight."""
    first, which = unique_rows(draws.members)
    members = draws.members[first]
    factors = np.log(np.bincount(which) / len(which)) + draws.scores[first] / 2
    log_factors = dict(zip(map(bytes, members), factors, strict=True))
    models, estimates = fitter.estimate(
        members[(space.firsts(members) == members).all(axis=1)], control
    )
    log_weights = np.array([log_factors[bytes(row)] for row in models.members]) - models.score / 2
    voters = Voters(models.members, log_weights, estimates)
    sums = sum_models(fitter, voters, purpose)
    # The conditional probabilities are far less noisy than the draws, so the draws supply only
    # the difference that reweighting makes.
    return Chain(draws, sums, sums.present + draws.inclusion - draws.members.mean(axis=0), voters)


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
    present, importance_error = _importance(chains)
    return Weighed(
        sums._replace(log_weight=log_weight, present=present, absent=1 - present),
        voters._replace(log_weights=voters.log_weights + log_weight - sums.log_weight),
        None,
        importance_error,
        float(np.hypot(total_error, standard_error(_ratios(chains)))),
        is_exact=False,
    )


def _ratios(chains: list[Chain]) -> Floats:
    """Each chain's weight, against the mean."""
    log_weights = np.array([chain.sums.log_weight for chain in chains])
    return len(chains) * np.exp(log_weights - log_sum_exp(log_weights))


def _importance(chains: list[Chain]) -> tuple[Floats, Floats]:
    ratios, presents = _ratios(chains), np.array([chain.present for chain in chains])
    present = ratios @ presents / len(chains)
    return np.clip(present, 0.0, 1.0), standard_error(ratios[:, None] * (presents - present))
