"""The one depth-first traversal. The compiled trees and the plain one all run it."""

from collections.abc import Callable
from math import log
from typing import Any, NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._subsets import rules as rule_steps
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, propagate
from sk_aic._types import Flags, Floats, Ints, Records, States

for _step in (rule_steps.propagate, rule_steps.count_states, rule_steps.decide_open):
    kernel(_step)

# What `examine` returns when it names no term to branch on.
PRUNED = -1
AGAIN = -2  # it made some progress, and wants to see the node again

# Along the middle axis of the tables in `Wanted`.
AT_RANK = 0
FROM_RANK = 1  # the most lenient entry of that rank or any higher

NODE = np.dtype(
    [
        ("min_size", "i8"),
        ("max_size", "i8"),
        ("bucket", "i8"),  # its row in `Wanted`
        ("view", "i8"),  # which of the tree's stand-ins for the likelihood bounds it
        ("n_steps", "i4"),  # of Newton's, spent on its current fit
        ("n_retries", "i4"),
        ("bound", "f8"),  # no model under it scores lower
    ]
)
TALLY = np.dtype([("depth", "i8"), ("n_found", "i8"), ("work", "f8")])


class Wanted(NamedTuple):
    """A model scores at least `slope` times its loss, or the log of that, plus an offset."""

    slope: float
    is_log: bool
    floor: float  # a smaller loss scores as this one does
    offsets: Floats  # buckets × 2 × ranks
    limits: Floats  # likewise: the largest loss that is wanted, or −inf
    cutoffs: Floats  # per bucket, the highest score that is wanted ...
    top_ranks: Ints  # ... and the highest rank
    enough: int  # a walk pauses when it has found this many, so that the limits can be tightened


class Walk(NamedTuple):
    """The stack of open nodes, and the models found on the way."""

    states: States  # levels × terms
    nodes: Records  # of NODE
    coefs: Floats  # per level, where its fits may start; no columns if the tree needs none
    tally: Records  # one TALLY; work is counted in rough nanoseconds
    members: Flags  # models found × terms
    losses: Floats  # NaN where the model must be fitted again ...
    found_coefs: Floats  # ... from here
    wanted: Wanted


def traversal(examine: Callable[..., int], fork: Callable[..., None]) -> Callable[..., None]:
    """`examine` prunes a node, records it, decides some of its terms or names one to branch on.
    `fork` readies the level above a node for its child."""

    def traverse(space: Any, rules: Rules, walk: Walk, budget: float) -> None:
        tally = walk.tally[0]
        tally["work"] = 0.0
        while tally["depth"] > 0 and goes_on(walk, budget):
            level = tally["depth"] - 1
            node, state, term = walk.nodes[level], walk.states[level], PRUNED
            tally["work"] += 100 + len(state) + 2 * (len(rules.needs) + len(rules.set_terms))
            is_alive = node["bound"] <= walk.wanted.cutoffs[node["bucket"]]
            if is_alive and propagate(rules, state, node["min_size"], node["max_size"]) >= 0:
                term = examine(space, rules, walk, level)
            if term == PRUNED:
                tally["depth"] -= 1
            elif term != AGAIN:
                fork(space, level)
                branch(walk, level, term)

    return kernel(traverse)


@kernel
def goes_on(walk: Walk, budget: float) -> bool:
    return walk.tally[0]["work"] < budget and walk.tally[0]["n_found"] < walk.wanted.enough


@kernel
def branch(walk: Walk, level: int, term: int) -> None:
    """Drop `term` from the node at `level`, and push a copy that keeps it."""
    parent, child = walk.states[level], walk.states[level + 1]
    for other in range(len(parent)):
        child[other] = parent[other]
    for j in range(walk.coefs.shape[1]):
        walk.coefs[level + 1, j] = walk.coefs[level, j]
    parent[term], child[term] = DROPPED, KEPT
    walk.nodes[level + 1] = walk.nodes[level]
    walk.tally[0]["depth"] += 1


@kernel
def record(walk: Walk, level: int, state: States, loss: float) -> None:
    """Note a model that may be wanted. After `enough` of them there is room for one per term."""
    row = walk.tally[0]["n_found"]
    walk.tally[0]["n_found"] += 1
    walk.losses[row] = loss
    for term in range(len(state)):
        walk.members[row, term] = state[term] == KEPT
    for j in range(walk.coefs.shape[1]):
        walk.found_coefs[row, j] = walk.coefs[level, j]


@kernel
def scaled_loss(wanted: Wanted, loss: float) -> float:
    loss = max(loss, wanted.floor)
    return wanted.slope * (log(loss) if wanted.is_log else loss)


@kernel
def first_open(state: States) -> int:
    term = 0
    while state[term] != OPEN:
        term += 1
    return term
