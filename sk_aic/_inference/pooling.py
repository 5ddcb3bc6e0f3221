"""From the draws of independent chains to sums, and their Monte Carlo errors."""

from math import hypot
from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._inference.chains import (
    Draws,
    standard_error,
)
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
from sk_aic._linalg.dependence import unique_rows
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import OPEN
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

_STRAY_PRIOR = 1e-3  # a sum of squares; where draws seldom differ, their slope stays near 1


class Chain(NamedTuple):
    draws: Draws
    held: Floats  # per term, the share of the refitted draws that hold it
    sums: Sums  # its weight is the mean ratio of true to stand-in weight over the draws
    voters: Voters  # the distinct draws


def reweight(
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


def pool(
    fitter: Fitter,
    space: Space,
    chains: list[Chain],
    log_total: float,
    total_error: float,
    best: Models,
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
    importance, errors = importance_of(chains)
    if not fitter.is_own_stand_in:  # then no conditional probability vouches for what is rare
        errors = np.hypot(errors, unmet * (space.rules.root == OPEN))
    return Weighed(
        sums._replace(log_weight=log_weight),
        voters._replace(log_weights=voters.log_weights + log_weight - sums.log_weight),
        None,
        Sampled(importance, errors, weight_error),
    )


def _ratios(chains: list[Chain]) -> Floats:
    """Each chain's weight, against the mean."""
    log_weights = np.array([chain.sums.log_weight for chain in chains])
    return len(chains) * np.exp(log_weights - log_sum_exp(log_weights))


def importance_of(chains: list[Chain]) -> tuple[Floats, Floats]:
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
