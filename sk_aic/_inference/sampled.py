"""Sums estimated by Gibbs sampling, where there are too many candidates to visit.

Independent chains run on a least-squares stand-in for the family, and their draws are refitted
and reweighted. For least squares itself all those weights are equal. The spread between the
chains gives the Monte Carlo error.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Scorer
from sk_aic._inference.chains import N_CHAINS, Draws, Sampler, standard_error, too_collinear
from sk_aic._inference.sums import Sums, log_sum_exp, merge, sum_models
from sk_aic._linalg.geometry import unique_rows
from sk_aic._search.ranker import make_tree
from sk_aic._subsets.ranking import Estimates, concatenate
from sk_aic._subsets.rules import Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats

FEWEST_CHAINS = 8  # that must finish in time for an error to mean anything
WANTED_ERROR = 0.004  # of every importance; rounds of chains are added to reach it ...
_MOST_ROUNDS, _MOST_SECONDS = 4, 10.0  # ... within these limits; the seconds are estimated


class Chain(NamedTuple):
    draws: Draws
    sums: Sums  # its weight is the mean ratio of true to stand-in weight over the draws
    present: Floats  # a better estimate than that in `sums`
    log_weights: Floats  # of the distinct draws
    estimates: Estimates


class Sample(NamedTuple):
    sums: Sums
    importance_error: Floats
    weight_error: float  # relative, and common to the weights of all this family's models
    log_weights: Floats
    estimates: Estimates


def sample(scorer: Scorer, rules: Rules, anchor: Flags, seed: int, control: Control) -> Sample:
    """`anchor` is a subset of high weight."""
    sampler = Sampler(make_tree(scorer, rules).approximation(anchor), rules, anchor, seed, control)
    chains = _run_chains(scorer, sampler, control)
    log_total, total_error = sampler.log_total([chain.draws for chain in chains])
    log_scale = log_total - np.log(len(chains))
    sums = merge(scorer.geometry, [chain.sums for chain in chains])
    present, importance_error = _importance(chains)
    return Sample(
        sums._replace(log_weight=sums.log_weight + log_scale, present=present, absent=1 - present),
        importance_error,
        float(np.hypot(total_error, standard_error(_ratios(chains)))),
        np.concatenate([chain.log_weights for chain in chains]) + log_scale,
        concatenate([chain.estimates for chain in chains]),
    )


def _run_chains(scorer: Scorer, sampler: Sampler, control: Control) -> list[Chain]:
    affordable = _MOST_SECONDS / (N_CHAINS * scorer.seconds_per_model)  # draws a chain
    n_draws = int(np.clip(affordable, 32, 64))
    thinning = int(np.clip(2**15 / (len(sampler.anchor) * n_draws), 4, 16))
    chains: list[Chain] = []
    try:
        with control.reserving(1.0):  # for the total
            for _ in range(int(np.clip(affordable / n_draws, 1, _MOST_ROUNDS))):
                for _ in range(N_CHAINS):
                    control.check()
                    draws = sampler.draw(n_draws, thinning)
                    chains.append(_reweight(scorer, sampler.rules, draws, control))
                if _importance(chains)[1].max() <= WANTED_ERROR:
                    break
    except OutOfTime:
        if len(chains) < FEWEST_CHAINS:
            raise
    return chains


def _reweight(scorer: Scorer, rules: Rules, draws: Draws, control: Control) -> Chain:
    first, which = unique_rows(draws.members)
    distinct = draws.members[first]
    factors = np.log(np.bincount(which) / len(which)) + draws.scores[first] / 2
    log_factors = dict(zip(map(bytes, distinct), factors, strict=True))
    chunks = Space(rules, distinct).chunks(scorer.seconds_per_model, control)
    models, estimates = map(concatenate, map(list, zip(*map(scorer.estimate, chunks), strict=True)))
    if len(models.k) == 0:
        raise too_collinear()
    log_weights = np.array([log_factors[bytes(row)] for row in models.members]) - models.score / 2
    sums = sum_models(scorer.geometry, models.members, log_weights, estimates)
    # The conditional probabilities are far less noisy than the draws, so the draws supply only
    # the difference that reweighting makes.
    present = sums.present + draws.inclusion - draws.members.mean(axis=0)
    return Chain(draws, sums, present, log_weights, estimates)


def _ratios(chains: list[Chain]) -> Floats:
    """Each chain's weight, against the mean."""
    log_weights = np.array([chain.sums.log_weight for chain in chains])
    return len(chains) * np.exp(log_weights - log_sum_exp(log_weights))


def _importance(chains: list[Chain]) -> tuple[Floats, Floats]:
    ratios, presents = _ratios(chains), np.array([chain.present for chain in chains])
    present = ratios @ presents / len(chains)
    return np.clip(present, 0.0, 1.0), standard_error(ratios[:, None] * (presents - present))
