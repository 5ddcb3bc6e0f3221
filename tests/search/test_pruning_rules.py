"""The comparison with brute force reaches every pruning rule: a slightly too strong one fails it.

The kernels run as plain Python here, so that a rule can be replaced without compiling anything.
"""

import sys

import fuzz
import numpy as np
import pytest

from sk_aic._compiled import machine as vectors
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._search import nodes, walk
from sk_aic._search.bounds.frame import DIAGONAL
from sk_aic._search.least_squares import kernel as least_squares
from sk_aic._search.least_squares import scan
from sk_aic._search.least_squares import tree as least_squares_tree
from sk_aic._search.least_squares.workspace import Workspace
from sk_aic._subsets.rules import DROPPED, KEPT

MORE, LESS, NUDGE = 1.05, 0.95, 0.05


class InterpretedWorkspace(Workspace):
    examine = least_squares.examine
    fork = least_squares.fork
    score_leaf = least_squares.score_leaf


def add_scaled(target, factor, source, start, stop):
    target[start:stop] += factor * source[start:stop]


def copy(target, source, stop):
    target[:stop] = source[:stop]


def dot(left, right, stop):
    return left[:stop] @ right[:stop]


def count_above(array, limit, stop):
    return np.count_nonzero(array[:stop] > limit)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    kernels = [m for name, m in sys.modules.items() if name.startswith("sk_aic.")]
    for operation in (add_scaled, copy, dot, count_above):
        for module in kernels:
            if module is not vectors and hasattr(module, operation.__name__):
                monkeypatch.setattr(module, operation.__name__, operation)

    def advance(tree, workspace, stack, budget):
        walk.traverse(InterpretedWorkspace(*workspace), tree.rules, stack, budget)

    monkeypatch.setattr(least_squares_tree.LeastSquaresTree, "advance", advance)
    monkeypatch.setattr(least_squares_tree.LeastSquaresTree, "compile", lambda tree: None)


def higher_additive_costs(rule, frame, starts, costs):
    offset = rule(frame, starts, costs)
    costs *= MORE
    return offset


def lower_offset(rule, *arguments):
    return LESS * rule(*arguments)


def higher_single_costs(rule, frame, starts, costs):
    rule(frame, starts, costs)
    costs *= MORE


def lower_diagonal(rule, frame, *arguments):
    rule(frame, *arguments)
    frame.vectors[DIAGONAL] *= LESS


def less_room(rule, space, *arguments):
    counts = rule(space, *arguments)
    space.ledger.room[:] *= LESS
    return counts


def higher_score(rule, *arguments):
    return rule(*arguments) + NUDGE


def one_more_to_drop(rule, *arguments):
    low, high = rule(*arguments)
    return low + (low > 0), high


def one_fewer_to_drop(rule, terms, starts, width, *arguments):
    low, high = rule(terms, starts, width, *arguments)
    return low, high - (high < width)


def eager(decision):
    """Take the decisions of one kind that the additive bound would make with less room."""

    def decide(rule, ledger, terms, starts, state, low, high):
        room = np.maximum(LESS * ledger.room, np.minimum(ledger.least, ledger.room))
        hasty = state.copy()
        rule(ledger._replace(room=room, single=0 * ledger.single), terms, starts, hasty, low, high)
        decided = rule(ledger, terms, starts, state, low, high)
        extra = (hasty == decision) & (state != decision)
        state[extra] = decision
        return decided or extra.any()

    return decide


def lower_top_rank(rule, space, cutoff):
    is_new = cutoff != space.scale[0]["cutoff"]
    rule(space, cutoff)
    space.scale[0]["top_rank"] -= is_new


def stricter_pair_screen(rule, tableau, first, pivot, need, margin):
    return rule(tableau, first, pivot, MORE * need, margin)


def negative_margin(rule, tableau):
    return -1e-4


def loose_terms_fit_less(rule, frame, *arguments):
    is_built = rule(frame, *arguments)
    frame.info[0]["loss"] *= 1.01 if frame.info[0]["n_loose"] else 1.0
    return is_built


def smaller_heap(rule, stack, target):
    return rule(stack, target._replace(n_models=max(1, target.n_models - 1)))


def smaller_delta(rule, stack, target):
    return rule(stack, target._replace(max_delta=LESS * target.max_delta))


ONE = {"n_models": 1, "per_size": False, "parsimony_margin": 0.0}
FEW = ONE | {"n_models": 3}
WITHIN_DELTA = ONE | {"n_models": 40, "max_delta": 4.0}
MUTANTS = {
    "additive bound": (least_squares, "additive_costs", higher_additive_costs, "correlated", ONE),
    "additive offset": (least_squares, "additive_costs", lower_offset, "correlated", ONE),
    "additive, groups": (least_squares, "additive_costs", higher_additive_costs, "groups", ONE),
    "single bound": (least_squares, "single_costs", higher_single_costs, "plain", FEW),
    "diagonal": (least_squares, "tighten_diagonal", lower_diagonal, "ties", ONE),
    "room": (least_squares, "fill_room", less_room, "plain", ONE),
    "node bound": (least_squares, "lowest_score", higher_score, "plain", FEW),
    "root bound": (LeastSquares, "lowest_score", higher_score, "plain", ONE | {"criterion": 0.0}),
    "max_features": (
        least_squares,
        "count_range",
        one_more_to_drop,
        "plain",
        ONE | {"max_features": 4},
    ),
    "min_features": (least_squares, "count_range", one_fewer_to_drop, "plain", ONE),
    "keep a term": (least_squares, "decide_terms", eager(KEPT), "plain", FEW),
    "drop a term": (least_squares, "decide_terms", eager(DROPPED), "plain", FEW),
    "top rank": (least_squares, "set_cutoff", lower_top_rank, "wide", ONE),
    "loose terms": (least_squares, "build_frame", loose_terms_fit_less, "duplicates", ONE),
    "pair screen": (scan, "screen_pairs", stricter_pair_screen, "wide", ONE | {"max_features": 2}),
    "scan margin": (scan, "gram_error", negative_margin, "wide", ONE | {"max_features": 1}),
    "n_models cutoff": (nodes, "start_walk", smaller_heap, "plain", FEW),
    "max_delta cutoff": (nodes, "start_walk", smaller_delta, "plain", WITHIN_DELTA),
}


def disagrees(case):
    try:
        fuzz.check(case, "tight_tree")
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize("mutant", MUTANTS)
def test_a_rule_that_is_too_strong_is_caught(mutant, monkeypatch):
    owner, name, mutate, design, options = MUTANTS[mutant]
    rule = getattr(owner, name)
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, lambda *arguments: mutate(rule, *arguments))
        cases = (fuzz.make_case(seed, design, **options) for seed in range(100))
        witness = next(filter(disagrees, cases), None)
    assert witness is not None
    assert not disagrees(witness)
