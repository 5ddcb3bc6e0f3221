"""How a least-squares node is bounded."""

from math import sqrt

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import bare, dot
from sk_aic._compiled.tableau import load
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._search.bounds.build import (
    RESPONSE,
    TOLERANCE,
    Source,
    build_quadratic,
    fill_source,
    source_at,
)
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.factor import list_columns, orthogonalise, rank_of_kept
from sk_aic._search.bounds.quadratic import Quadratic, catch_up, fork_quadratic, quadratic_at
from sk_aic._search.bounds.relaxation import (
    additive_costs,
    choose_branch,
    is_blind,
    relax,
    reprice,
    single_costs,
)
from sk_aic._search.bounds.verdict import (
    HIGH,
    LOW,
    bound_counts,
    decide_terms,
    fair_price,
    open_ledger,
    raise_bound,
)
from sk_aic._search.least_squares.scan import screen_last_levels
from sk_aic._search.least_squares.workspace import Workspace, score_leaf
from sk_aic._search.walk import AGAIN, PRUNED, Walk, first_open, traversal
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, count_states
from sk_aic._types import Ints, States, variable

REUSABLE_ERROR = 1e-10  # a source with more comes from near copies, which a node below may lack
STALE = 0.92  # the diagonal is recomputed once the quadratic has shrunk to this share ...
MOST_GONE = 4  # ... or by more columns: near the root, a poor one costs large subtrees


@kernel
def examine(space: Workspace, rules: Rules, walk: Walk, level: int) -> int:
    node, state, work = walk.nodes[level], walk.states[level], space.factorisation
    n_kept, n_open = count_states(state)
    places_left = min(node["max_size"], walk.wanted.top_ranks[node["bucket"]]) - n_kept
    if n_open == 0 and places_left >= 0:
        score_leaf(space, walk, level, state)
    if n_open == 0 or places_left < 0:
        return PRUNED
    quad, source = quadratic_at(space.quadratics, level), source_at(space.sources, variable(0))
    if not catch_up(quad, level, state, n_open):
        first = list_columns(work.columns.starts, state, variable(KEPT), work.order, variable(0))
        count = list_columns(work.columns.starts, state, variable(OPEN), work.order, first)
        is_shallow = places_left <= 2 < n_open == count - first and node["view"] == 0
        if is_shallow and load(space.tableau, state):
            screen_last_levels(space, rules, walk, level, places_left == 2)
            return AGAIN
        n_rows = work.columns.heights[len(work.order) - 1]
        if count >= n_rows or count - first > len(quad.gram):
            return first_open(state)  # a perfect fit bounds nothing
        walk.tally[0]["work"] += 1000 + count * count * (8 + n_rows / 4)
        if not serves(source, space.builder.starts, state, node["view"], count * count * n_rows):
            make_source(space, source, state, node["view"], first, count)
        quad.info[0]["rank"] = rank_of_kept(work, state, space.builder.entangled, space.own)
        if quad.info[0]["rank"] < 0:
            return PRUNED
        build_quadratic(quad, space.builder, source, state, space.own)
        quad.info[0]["level"] = level
    return bound_node(space, quad, walk, level, n_kept)


@kernel
def serves(source: Source, starts: Ints, state: States, view: int, fresh_work: int) -> bool:
    """Whether the node lies below it, and a new one would be neither more accurate nor quicker."""
    facts, n_dropped = source.facts[0], 0
    for term in range(len(state)):
        if source.state[term] != OPEN and source.state[term] != state[term]:
            return False
        if source.state[term] == OPEN and state[term] == DROPPED:
            n_dropped += starts[term + 1] - starts[term]
    is_quicker = n_dropped * n_dropped * facts["width"] < fresh_work
    return facts["stamp"] == view + 1 and facts["error"] < REUSABLE_ERROR and is_quicker


@kernel
def make_source(
    space: Workspace, source: Source, state: States, view: int, first: int, count: int
) -> None:
    """Of the listed columns, those from `first` on are open."""
    work, factor, facts = space.factorisation, space.builder.factor, source.facts[0]
    facts["loss"], facts["stamp"] = orthogonalise(work, view, first, count, factor), view + 1
    smallest, noise, tolerance = 1.0, EPSILON, 0.0
    for i in range(count):
        tolerance = max(tolerance, work.columns.tolerance[work.order[i]])
        if work.pivots[i] > 0.0:
            smallest = min(smallest, work.pivots[i])
        else:  # what was left of a dependent column is ignored here, but a subset may use it
            left, n_rows = work.residuals[i], work.columns.heights[len(work.order) - 1]
            noise = max(noise, sqrt(dot(left, left, n_rows)))
        if i >= first:
            source.vectors[RESPONSE, i - first] = factor[i - first, count - first]
            source.vectors[TOLERANCE, i - first] = tolerance * (work.pivots[i] == 0.0)
    facts["error"] = (count + 1) * noise / smallest
    fill_source(source, space.builder, state, count - first)


@kernel
def bound_node(space: Workspace, quad: Quadratic, walk: Walk, level: int, n_kept: int) -> int:
    info, ledger = quad.info[0], space.ledger
    if not open_ledger(ledger, quad, walk, level, n_kept, info["loss"]):
        return PRUNED
    single_costs(quad, ledger.single)
    is_new = info["price"] == 0.0
    # With the inherited diagonal, then with a tighter one. A new one needs θ to tell what matters.
    for attempt in range(2):
        width = info["width"]
        walk.tally[0]["work"] += width * (20 + width / 2)
        if is_new and attempt == 0:
            info["price"] = fair_price(ledger, quad)
        is_stale = width < max(STALE * info["diagonal_width"], info["diagonal_width"] - MOST_GONE)
        if is_new or (attempt > 0 and is_stale):
            tighten_diagonal(quad, space.own)
            walk.tally[0]["work"] += width * width * (4 + width / 16)
        relax(quad)
        if not bound_counts(ledger, quad, additive_costs(quad, ledger.additive)):
            return PRUNED
        reprice(quad, ledger.rates, fair_price(ledger, quad), ledger.live[LOW], ledger.live[HIGH])
        if decide_terms(ledger, quad, walk.states[level]):
            return AGAIN
    raise_bound(ledger, quad, walk, level, info["loss"])
    return info["sharer"] if is_blind(quad) else choose_branch(quad, ledger.single, space.urgency)


@kernel
def fork(space: Workspace, level: int) -> None:
    fork_quadratic(space.quadratics, level)


traverse = traversal(examine, fork)


@entry_point
def explore(space: Workspace, rules: Rules, walk: Walk, budget: float) -> None:
    traverse(bare(space), bare(rules), bare(walk), budget)
