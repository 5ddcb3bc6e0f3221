"""Samples subsets in proportion to `exp(−score / 2)`."""

from math import exp, inf, log

import numpy as np

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.tableau import (
    Tableau,
    current_score,
    flip,
    flipped_score,
    load,
    may_flip,
)
from sk_aic._subsets.rules import KEPT, OPEN, Rules
from sk_aic._types import Floats, States


@entry_point
def run_chain(
    tableau: Tableau,
    rules: Rules,
    anchor: States,
    seed: int,
    thinning: int,
    draws: States,
    scores: Floats,
    inclusion: Floats,
) -> float:
    """Fill `draws` and their `scores`, and sum each term's conditional probabilities.

    Returns an estimate of `log Σ exp(−score / 2)` by Chib's method: the anchor's share of the
    weight is the mean probability that one scan moves a draw to it.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own generator, private to this thread)
    load(tableau, anchor)
    anchor_score, arrivals = current_score(tableau), 0.0
    warm_up = len(draws) * thinning // 4
    # At a limit on size a scan can hardly move, and swaps do the mixing.
    is_limited = rules.min_size > 0 or rules.max_size < len(anchor)
    n_swaps = 1 + is_limited * min(rules.max_size // 2, 7)
    for sweep in range(warm_up):  # from hot to cold, so that chains start in different places
        scan(tableau, rules, min(0.4 + 1.2 * sweep / warm_up, 1.0), inclusion, 0.0)
        for _ in range(n_swaps):
            swap(tableau, rules)
    for draw in range(len(draws)):
        for _ in range(thinning):
            scan(tableau, rules, 1.0, inclusion, 1.0 / (thinning * len(draws)))
            for _ in range(n_swaps):
                swap(tableau, rules)
        for term in range(len(anchor)):
            draws[draw, term] = tableau.state[term]
        scores[draw] = current_score(tableau)
        arrivals += arrival_probability(tableau, rules, anchor)
        load(tableau, draws[draw])  # which also clears the rounding errors of the updates
    return -anchor_score / 2 - log(arrivals / len(draws)) if arrivals > 0.0 else inf


@kernel
def uniform() -> float:
    return np.random.random()  # noqa: NPY002


@kernel
def flip_probability(tableau: Tableau, rules: Rules, term: int, score: float, heat: float) -> float:
    size = tableau.counts[1] + (-1 if tableau.state[term] == KEPT else 1)
    if not (rules.min_size <= size <= rules.max_size and may_flip(rules, tableau.state, term)):
        return 0.0
    return 1.0 / (1.0 + exp(heat * (flipped_score(tableau, term) - score) / 2))


@kernel
def scan(tableau: Tableau, rules: Rules, heat: float, inclusion: Floats, share: float) -> None:
    """Redraw each term given the others."""
    score = current_score(tableau)
    for term in range(len(inclusion)):
        probability = flip_probability(tableau, rules, term, score, heat)
        inclusion[term] += share * (1 - probability if tableau.state[term] == KEPT else probability)
        if uniform() < probability:
            flip(tableau, term)
            score = current_score(tableau)


@kernel
def swap(tableau: Tableau, rules: Rules) -> None:
    """Drop a random term and redraw its replacement, to move between exclusive rivals."""
    state, leaving, n_seen = tableau.state, -1, 0
    for term in range(len(state)):
        if state[term] == KEPT and rules.root[term] == OPEN:
            n_seen += 1
            leaving = term if uniform() * n_seen < 1.0 else leaving
    if leaving < 0 or not may_flip(rules, state, leaving):
        return
    score, entering, total = current_score(tableau), leaving, 1.0
    flip(tableau, leaving)
    for term in range(len(state)):
        if state[term] != KEPT and term != leaving and may_flip(rules, state, term):
            rival = flipped_score(tableau, term)
            weight = exp(min((score - rival) / 2, 300.0)) if rival < inf else 0.0
            total += weight
            entering = term if uniform() * total < weight else entering
    flip(tableau, entering)


@kernel
def arrival_probability(tableau: Tableau, rules: Rules, anchor: States) -> float:
    """The chance that a scan ends at `anchor`. It visits the anchor's terms last, and the others
    backwards, so that limits on size and lower-order terms seldom block the way."""
    n_terms, probability, score = len(anchor), 1.0, current_score(tableau)
    for step in range(2 * n_terms):
        term = n_terms - 1 - step if step < n_terms else step - n_terms
        wanted = anchor[term] == KEPT
        if wanted != (step >= n_terms):
            continue
        chance = flip_probability(tableau, rules, term, score, 1.0)
        if wanted == (tableau.state[term] == KEPT):
            probability *= 1.0 - chance
        elif chance > 0.0 and flip(tableau, term):
            probability, score = probability * chance, current_score(tableau)
        else:
            return 0.0
    return probability
