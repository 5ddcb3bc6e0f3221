"""Sums estimated by Gibbs sampling, where there are too many candidates to visit.

Independent chains run on a least-squares stand-in for the family, and their draws are refitted
and reweighted. For least squares itself all those weights are equal. The spread between the
chains gives the Monte Carlo error.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._families.scorer import Scorer
from sk_aic._geometry import unique_rows
from sk_aic._inference.sums import Sums, log_sum_exp, merge, sum_models
from sk_aic._models import Estimates, concatenate
from sk_aic._rules import DROPPED, KEPT, Rules
from sk_aic._search.kernels.gibbs import run_chain
from sk_aic._search.quadratic import Quadratic
from sk_aic._search.ranker import make_tree
from sk_aic._search.space import Space
from sk_aic._types import Flags, Floats

N_CHAINS = 32
FEWEST_CHAINS = 4  # that must finish in time for an error to mean anything


class Chain(NamedTuple):
    sums: Sums  # its weight is the mean ratio of true to stand-in weight over the draws
    present: Floats  # a better estimate than that in `sums`
    log_total: float  # of the stand-in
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
    quadratic = make_tree(scorer, rules).approximation(anchor)
    n_draws = int(np.clip(0.3 / scorer.seconds_per_model, 32, 256))
    thinning = int(np.clip(2**17 / (len(anchor) * n_draws), 1, 16))
    with control.paused():
        _draw(quadratic, rules, anchor, 0, 0, thinning)
    chains = []
    try:
        for chain_seed in np.random.SeedSequence(seed).generate_state(N_CHAINS).tolist():
            control.check()
            drawn = _draw(quadratic, rules, anchor, chain_seed, n_draws, thinning)
            chains.append(_reweight(scorer, rules, *drawn, control))
    except OutOfTime:
        if len(chains) < FEWEST_CHAINS:
            raise
    return _combine(scorer, [chain for chain in chains if chain is not None])


def _draw(
    quadratic: Quadratic, rules: Rules, anchor: Flags, seed: int, n_draws: int, thinning: int
) -> tuple[Flags, Floats, Floats, float]:
    state = np.where(anchor, KEPT, DROPPED).astype(np.int8)
    draws, scores = np.empty((n_draws, len(anchor)), dtype=np.int8), np.empty(n_draws)
    inclusion = np.zeros(len(anchor))
    log_total = run_chain(
        quadratic.tableau(), rules, state, seed, thinning, draws, scores, inclusion
    )
    return draws == KEPT, scores, inclusion, log_total


def _reweight(
    scorer: Scorer,
    rules: Rules,
    draws: Flags,
    scores: Floats,
    inclusion: Floats,
    log_total: float,
    control: Control,
) -> Chain | None:
    first, which = unique_rows(draws)
    shares = np.bincount(which) / len(draws)
    log_factors = {
        draws[row].tobytes(): np.log(share) + scores[row] / 2
        for row, share in zip(first, shares, strict=True)
    }
    chunks = Space(rules, draws[first]).chunks(scorer.seconds_per_model, control)
    models, estimates = map(concatenate, map(list, zip(*map(scorer.estimate, chunks), strict=True)))
    if len(models.k) == 0:
        return None
    log_weights = (
        np.array([log_factors[row.tobytes()] for row in models.members]) - models.score / 2
    )
    sums = sum_models(scorer.geometry, models.members, log_weights, estimates)
    # The conditional probabilities are far less noisy than the draws, so the draws supply only
    # the difference that reweighting makes.
    present = sums.present + inclusion - draws.mean(axis=0)
    return Chain(sums, present, log_total, log_weights, estimates)


def _combine(scorer: Scorer, chains: list[Chain]) -> Sample:
    count = len(chains)
    sums = merge(scorer.geometry, [chain.sums for chain in chains])
    ratios = count * np.exp([chain.sums.log_weight - sums.log_weight for chain in chains])
    presents = np.array([chain.present for chain in chains])
    present = ratios @ presents / count
    # Each chain's estimate of the anchor's share is unbiased, so those are what is averaged.
    log_shares = -np.array([chain.log_total for chain in chains])
    shares = count * np.exp(log_shares - log_sum_exp(log_shares))
    log_weight = sums.log_weight - log_sum_exp(log_shares)
    log_weights = np.concatenate([chain.log_weights for chain in chains]) - log_sum_exp(log_shares)
    importance_error = _standard_error(ratios[:, None] * (presents - present))
    present = np.clip(present, 0.0, 1.0)
    return Sample(
        sums._replace(log_weight=log_weight, present=present, absent=1 - present),
        importance_error,
        float(_standard_error(ratios - shares)),
        log_weights,
        concatenate([chain.estimates for chain in chains]),
    )


def _standard_error(deviations: Floats) -> Floats:
    return deviations.std(axis=0, ddof=1) / np.sqrt(len(deviations))
