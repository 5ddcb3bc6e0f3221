"""Samples subsets in proportion to `exp(−score / 2)`."""

from math import exp, inf, log
from typing import Any, NamedTuple

import numpy as np

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import bare
from sk_aic._compiled.tableau import Tableau, current_score, flip, flipped_score, load, may_flip
from sk_aic._search.walk import propagate
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules
from sk_aic._types import Flags, Floats, States

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's
_JUMPS_PER_SCAN = 4
_LARGEST_INFLATION = 1e6  # of a column's variance, for an update to keep ten digits
_LARGEST_LOG_ODDS = 300.0  # whose exponential can still be summed


class Walker(NamedTuple):
    anchor: States  # a subset of high weight
    start: States
    jumps: Flags
    thinning: int
    dice: Any  # one unsigned integer. Numba's own generator belongs to the caller
    proposal: States
    draws: States
    scores: Floats
    inclusion: Floats  # per term, the mean of its conditional probabilities


@entry_point
def run_chain(tableau: Tableau, rules: Rules, chain: Walker) -> float:
    """Fill the draws, their scores and the inclusion.

    Returns an estimate of `log Σ exp(−score / 2)` by Chib's method: the anchor's share of the
    weight is the mean probability that one scan moves a draw to it.
    """
    return draw_all(bare(tableau), bare(rules), bare(chain))


@kernel
def draw_all(tableau: Tableau, rules: Rules, chain: Walker) -> float:
    n_draws, arrivals = len(chain.draws), 0.0
    load(tableau, chain.start)
    warm_up = max(n_draws * chain.thinning // 4, 8)
    for step in range(warm_up):  # from hot to cold, so that chains start in different places
        move(tableau, rules, chain, min(0.4 + 1.2 * step / warm_up, 1.0), 0.0)
        if step % chain.thinning == 0:
            load(tableau, tableau.state)
    for draw in range(n_draws):
        for _ in range(chain.thinning):
            move(tableau, rules, chain, 1.0, 1.0 / (chain.thinning * n_draws))
        for term in range(len(chain.anchor)):
            chain.draws[draw, term] = tableau.state[term]
        arrivals += arrival_probability(tableau, rules, chain.anchor)
        load(tableau, chain.draws[draw])  # which also clears the rounding errors of the updates
        chain.scores[draw] = current_score(tableau)
    load(tableau, chain.anchor)
    return -current_score(tableau) / 2 - log(arrivals / n_draws) if arrivals > 0.0 else inf


@kernel
def move(tableau: Tableau, rules: Rules, chain: Walker, heat: float, share: float) -> None:
    scan(tableau, rules, chain, heat, share)
    # At a limit on size a scan can hardly move, and swaps do the mixing.
    is_limited = rules.min_size > 0 or rules.max_size < len(chain.anchor)
    for _ in range(1 + is_limited * min(rules.max_size // 2, 7)):
        swap(tableau, rules, chain)
    # A jump tried twice may undo itself, so the number of tries is random too.
    for _ in range(_JUMPS_PER_SCAN if len(chain.jumps) else 0):
        which = int(uniform(chain) * (len(chain.jumps) + 1))
        if which < len(chain.jumps):
            jump(tableau, rules, chain, chain.jumps[which], heat)


@kernel
def uniform(chain: Walker) -> float:
    chain.dice[0] = chain.dice[0] * _MULTIPLIER + _INCREMENT
    return (chain.dice[0] >> np.uint64(11)) * 2.0**-53


@kernel
def steady_flip(tableau: Tableau, term: int) -> bool:
    """A nearly dependent column takes most digits of the rest with it, so they are made anew."""
    starts, is_ruinous = tableau.problem.starts, False
    for column in range(starts[term], starts[term + 1] if tableau.state[term] == KEPT else 0):
        slot = tableau.slots[column]
        is_ruinous |= slot >= 0 and tableau.inverse[slot, slot] > _LARGEST_INFLATION
    has_flipped = flip(tableau, term)
    if is_ruinous:
        load(tableau, tableau.state)
    return has_flipped


@kernel
def flip_probability(tableau: Tableau, rules: Rules, term: int, score: float, heat: float) -> float:
    size = tableau.totals[0]["size"] + (-1 if tableau.state[term] == KEPT else 1)
    if not (rules.min_size <= size <= rules.max_size and may_flip(rules, tableau.state, term)):
        return 0.0
    return 1.0 / (1.0 + exp(heat * (flipped_score(tableau, term) - score) / 2))


@kernel
def scan(tableau: Tableau, rules: Rules, chain: Walker, heat: float, share: float) -> None:
    """Redraw each term given the others."""
    score = current_score(tableau)
    for term in range(len(chain.anchor)):
        chance = flip_probability(tableau, rules, term, score, heat)
        chain.inclusion[term] += share * (1 - chance if tableau.state[term] == KEPT else chance)
        if uniform(chain) < chance:
            steady_flip(tableau, term)
            score = current_score(tableau)


@kernel
def swap(tableau: Tableau, rules: Rules, chain: Walker) -> None:
    """Drop a random term and redraw its replacement, to move between exclusive rivals."""
    state, leaving, n_seen = tableau.state, -1, 0
    for term in range(len(state)):
        if state[term] == KEPT and rules.root[term] == OPEN:
            n_seen += 1
            leaving = term if uniform(chain) * n_seen < 1.0 else leaving
    if leaving < 0 or not may_flip(rules, state, leaving):
        return
    score, entering, total = current_score(tableau), leaving, 1.0
    steady_flip(tableau, leaving)
    for term in range(len(state)):
        if state[term] != KEPT and term != leaving and may_flip(rules, state, term):
            weight = exp(min((score - flipped_score(tableau, term)) / 2, _LARGEST_LOG_ODDS))
            total += weight
            entering = term if uniform(chain) * total < weight else entering
    steady_flip(tableau, entering)


@kernel
def jump(tableau: Tableau, rules: Rules, chain: Walker, terms: Flags, heat: float) -> None:
    """Flip several terms at once, by Metropolis's rule."""
    proposal, score = chain.proposal, current_score(tableau)
    for term in range(len(terms)):
        if terms[term] and rules.root[term] != OPEN:
            return
        proposal[term] = KEPT if (tableau.state[term] == KEPT) != terms[term] else DROPPED
    if propagate(rules, proposal, rules.min_size, rules.max_size) < 0:
        return
    if reach(tableau, proposal) and uniform(chain) < exp(
        heat * (score - current_score(tableau)) / 2
    ):
        return
    for term in range(len(terms)):
        proposal[term] = KEPT if (proposal[term] == KEPT) != terms[term] else DROPPED
    reach(tableau, proposal)


@kernel
def reach(tableau: Tableau, state: States) -> bool:
    """Terms leave before others enter, which they might otherwise keep out."""
    is_whole = True
    for step in range(2 * len(state)):
        term, is_entering = step % len(state), step >= len(state)
        if tableau.state[term] != state[term] and (state[term] == KEPT) == is_entering:
            is_whole &= steady_flip(tableau, term)
    return is_whole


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
        elif chance > 0.0 and steady_flip(tableau, term):
            probability, score = probability * chance, current_score(tableau)
        else:
            return 0.0
    return probability
