"""The comparison with brute force reaches every pruning rule: a slightly too strong one fails it.

The kernels run as plain Python here, so that a rule can be replaced without compiling anything.
"""

import sys

import fuzz
import numpy as np
import pytest

from sk_aic._compiled.memory import TILE
from sk_aic._search.bounds import verdict
from sk_aic._search.bounds.quadratic import DIAGONAL
from sk_aic._search.glm import certificate, node_fit
from sk_aic._search.glm import kernel as glm
from sk_aic._search.glm import tree as glm_tree
from sk_aic._search.least_squares import kernel as least_squares
from sk_aic._search.least_squares import scan
from sk_aic._search.least_squares import tree as least_squares_tree
from sk_aic._subsets.rules import DROPPED, KEPT

MORE, LESS, NUDGE = 1.05, 0.95, 0.05


class Plain:
    """What the vector operations do."""

    def add_scaled(target, factor, source, start, stop):
        target[start:stop] += factor * source[start:stop]

    def set_scaled(target, factor, source, stop):
        target[:stop] = factor * source[:stop]

    def dot(left, right, stop):
        return left[:stop] @ right[:stop]

    def count_above(array, limit, stop):
        return np.count_nonzero(array[:stop] > limit)

    def multiply_tile(target, left, right, first, n_inner):
        target[first : first + TILE] = left[first : first + TILE, :n_inner] @ right[:n_inner]

    def add_cross(target, source, count):
        target[:count, :count] += source[:count] @ source[:count].T

    def exp_in_place(row):
        np.exp(row.clip(-700), out=row)

    def log_in_place(row):
        np.log(row, out=row)

    def times(target, left, right):
        np.multiply(left, right, out=target)

    def clear(vector):
        vector[:] = 0


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    kernels = ("sk_aic._search.", "sk_aic._compiled.matrices", "sk_aic._compiled.tableau")
    for module in [m for name, m in sys.modules.items() if name.startswith(kernels)]:
        for name, operation in vars(Plain).items():
            if not name.startswith("_") and hasattr(module, name):
                monkeypatch.setattr(module, name, operation)
    for tree, kernel in ((least_squares_tree, least_squares), (glm_tree, glm)):
        monkeypatch.setattr(tree, "explore", np.errstate(all="ignore")(kernel.traverse))
        monkeypatch.setattr(tree, "make_ready", lambda *_: None)


def higher_costs(rule, quad, costs):
    offset = rule(quad, costs)
    costs *= MORE
    return offset


def lower_result(rule, *arguments):
    return LESS * rule(*arguments)


def lower_diagonal(rule, quad, *arguments):
    rule(quad, *arguments)
    quad.vectors[DIAGONAL] *= LESS


def less_room(rule, ledger, *arguments):
    is_alive = rule(ledger, *arguments)
    ledger.room[:] *= LESS
    return is_alive


def higher_node_bound(rule, ledger, quad, walk, level, loss):
    rule(ledger, quad, walk, level, 1.01 * loss)


def one_more_to_drop(rule, *arguments):
    low, high = rule(*arguments)
    return low + (low > 0), high


def one_fewer_to_drop(rule, quad, *arguments):
    low, high = rule(quad, *arguments)
    return low, high - (high < quad.info[0]["priced"])


def eager(decision):
    """Take the decisions of one kind that the additive bound would make with less room."""

    def decide(rule, ledger, quad, state):
        room = np.maximum(LESS * ledger.room, np.minimum(ledger.least, ledger.room))
        hasty = state.copy()
        rule(ledger._replace(room=room, single=0 * ledger.single), quad, hasty)
        decided = rule(ledger, quad, state)
        extra = (hasty == decision) & (state != decision)
        state[extra] = decision
        return decided or extra.any()

    return decide


def stricter_pair_screen(rule, tableau, first, pivot, need, margin):
    return rule(tableau, first, pivot, MORE * need, margin)


def negative_margin(rule, tableau):
    return -1e-4


def sharers_fit_less(rule, quad, *arguments):
    rule(quad, *arguments)
    quad.info[0]["loss"] *= 1.01 if quad.info[0]["sharer"] >= 0 else 1.0


def higher_certified_costs(rule, proof, anchors, quad, count, costs, *arguments):
    bound = rule(proof, anchors, quad, count, costs, *arguments)
    costs *= MORE
    return bound


def higher_certified_base(rule, *arguments):
    base, lost = rule(*arguments)
    return base + NUDGE, lost


def no_slack_between_views(rule, self, fitter, space, near, views):
    rule(self, fitter, space, near, views._replace(slack=0 * views.slack - NUDGE))


def higher_floor(rule, *arguments):
    outcome = rule(*arguments)
    return outcome._replace(floor=outcome.floor + NUDGE)


ONE = {"n_models": 1, "per_size": False, "parsimony_margin": 0.0}
FEW = ONE | {"n_models": 3}
LOGISTIC = FEW | {"family": "binomial", "n_terms": 5}
COUNTS = LOGISTIC | {"family": "negative_binomial"}
MUTANTS = {
    "additive bound": (least_squares, "additive_costs", higher_costs, "correlated", ONE),
    "additive offset": (least_squares, "additive_costs", lower_result, "correlated", ONE),
    "additive, groups": (least_squares, "additive_costs", higher_costs, "groups", ONE),
    "single bound": (least_squares, "single_costs", higher_costs, "plain", FEW),
    "diagonal": (least_squares, "tighten_diagonal", lower_diagonal, "ties", ONE),
    "room": (least_squares, "open_ledger", less_room, "plain", ONE),
    "node bound": (least_squares, "raise_bound", higher_node_bound, "plain", FEW),
    "max_features": (verdict, "count_range", one_more_to_drop, "plain", ONE | {"max_features": 4}),
    "min_features": (verdict, "count_range", one_fewer_to_drop, "plain", ONE),
    "keep a term": (least_squares, "decide_terms", eager(KEPT), "plain", FEW),
    "drop a term": (least_squares, "decide_terms", eager(DROPPED), "plain", FEW),
    "shared directions": (least_squares, "build_quadratic", sharers_fit_less, "duplicates", ONE),
    "pair screen": (scan, "screen_pairs", stricter_pair_screen, "wide", ONE | {"max_features": 2}),
    "scan margin": (scan, "gram_error", negative_margin, "wide", ONE | {"max_features": 1}),
    "certified costs": (glm, "certify", higher_certified_costs, "plain", LOGISTIC),
    "certified base": (glm, "certify", higher_certified_base, "plain", LOGISTIC),
    "certified, rare levels": (glm, "certify", higher_certified_costs, "rare_levels", LOGISTIC),
    "divergence": (certificate, "sum_lines", lower_result, "plain", LOGISTIC),
    "values of θ": (glm_tree.CellTree, "__init__", no_slack_between_views, "plain", COUNTS),
    "floor of a fit": (node_fit, "take_steps", higher_floor, "plain", LOGISTIC),
}
for family in ("poisson", "gamma", "multinomial"):
    MUTANTS[family] = (*MUTANTS["certified costs"][:-1], LOGISTIC | {"family": family})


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
