"""How a node is bounded outside least squares.

A fit costs many times what a bound does, so one anchor serves the nodes below it until its bounds
fall too far short of what its quadratic forecasts. The constants here affect only speed.
"""

from math import inf, nan

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import bare
from sk_aic._compiled.matrices import clear
from sk_aic._search.bounds.build import build_quadratic, source_at
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.factor import rank_of_kept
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
    Ledger,
    bound_counts,
    decide_terms,
    fair_price,
    open_ledger,
    raise_bound,
)
from sk_aic._search.glm.certificate import certify
from sk_aic._search.glm.lessons import apply_lessons
from sk_aic._search.glm.node_fit import READY, fit_node, list_node
from sk_aic._search.glm.workspace import CellWorkspace
from sk_aic._search.walk import AGAIN, FROM_RANK, PRUNED, Walk, first_open, record, traversal
from sk_aic._subsets.rules import DROPPED, Rules, count_states
from sk_aic._types import States, variable

UNBOUNDED = -4  # the node has too many columns to be fitted
CAUTION = 0.25  # the share of a forecast rise in the loss that is not counted on
MOST_RETRIES = 2  # of a new anchor, with the emphasis that its own certificate calls for

# An anchor is replaced when these, in prices, are passed.
MOST_LOST_WHEN_NEW = 0.5  # by shortening its moves
MOST_LOST = 1.0
MOST_SHORTFALL = 2.0  # of its bound, from the forecast
MOST_DRIFT = 0.05  # the error of its quadratic, about


@kernel
def examine(space: CellWorkspace, rules: Rules, walk: Walk, level: int) -> int:
    node, state, quad = walk.nodes[level], walk.states[level], quadratic_at(space.quadratics, level)
    n_kept, n_open = count_states(state)
    if n_kept * (len(space.rows.cells) - 1) > walk.wanted.top_ranks[node["bucket"]]:
        return PRUNED
    status = inherit_quadratic(space, quad, state, level, n_open)
    is_fresh = status == AGAIN
    if is_fresh:
        status = anchor_afresh(space, quad, walk, level)
    if status == READY:
        status = bound_node(space, quad, walk, level, n_kept, n_open, is_fresh)
    if status != READY and status != UNBOUNDED:
        return status
    if n_open == 0:
        record(walk, level, state, nan)
        return PRUNED
    if status == UNBOUNDED:
        return first_open(state)
    info = quad.info[0]
    # Near a perfect fit every direction is shared, and deciding a sharer frees none.
    if is_blind(quad) and (info["n_loose"] > 0 or space.anchors.facts[info["slot"]]["is_proved"]):
        return info["sharer"]
    single_costs(quad, space.ledger.single)
    return choose_branch(quad, space.ledger.single, space.urgency)


@kernel
def inherit_quadratic(
    space: CellWorkspace, quad: Quadratic, state: States, level: int, n_open: int
) -> int:
    """READY if the anchor of a node above serves, and AGAIN if the node needs its own."""
    info = quad.info[0]
    source = source_at(space.sources, info["slot"]).facts[0]
    if info["level"] != level or source["stamp"] != info["stamp"]:
        return AGAIN
    is_proved = space.anchors.facts[info["slot"]]["is_proved"] != 0
    if catch_up(quad, level, state, n_open):
        return READY if is_proved or info["loss"] == source["loss"] else AGAIN
    if is_proved and not has_dropped_sharer(space, quad, state):
        return rebuild(space, quad, state, level)
    return AGAIN


@kernel
def has_dropped_sharer(space: CellWorkspace, quad: Quadratic, state: States) -> bool:
    """One that shares only because of separation, which its drop may end."""
    for i in range(quad.info[0]["n_units"]):
        term, shares = quad.units[i]["term"], quad.units[i]["shares"]
        if shares and state[term] == DROPPED and not space.builder.entangled[term]:
            return True
    return False


@kernel
def rebuild(space: CellWorkspace, quad: Quadratic, state: States, level: int) -> int:
    info, builder = quad.info[0], space.builder
    rank = rank_of_kept(space.factorisation, state, builder.entangled, builder.factor)
    if rank < 0:
        return PRUNED
    build_quadratic(quad, builder, source_at(space.sources, info["slot"]), state, quad.moves)
    info["level"], info["rank"] = level, rank * (len(space.rows.cells) - 1)
    return READY


@kernel
def anchor_afresh(space: CellWorkspace, quad: Quadratic, walk: Walk, level: int) -> int:
    node, state, q = walk.nodes[level], walk.states[level], len(space.rows.cells) - 1
    quad.info[0]["level"] = -1
    listed = list_node(space, state)
    if listed.open >= space.n_rows or listed.open * q > len(space.fit.factor):
        return UNBOUNDED
    rank = rank_of_kept(space.factorisation, state, space.builder.entangled, space.builder.factor)
    if rank < 0:
        return PRUNED
    limit = walk.wanted.limits[node["bucket"], FROM_RANK, rank * q]
    n_needed = apply_lessons(space.lessons, state, node["view"], limit)
    if n_needed != 0:
        return PRUNED if n_needed < 0 else AGAIN
    status = fit_node(space, walk, level, listed, limit)
    return rebuild(space, quad, state, level) if status == READY else status


@kernel
def bound_node(
    space: CellWorkspace,
    quad: Quadratic,
    walk: Walk,
    level: int,
    n_kept: int,
    n_open: int,
    is_fresh: bool,
) -> int:
    """READY if the node must be split or recorded."""
    info, ledger, node = quad.info[0], space.ledger, walk.nodes[level]
    floor, is_proved = info["floor"], space.anchors.facts[info["slot"]]["is_proved"] != 0
    if not open_ledger(ledger, quad, walk, level, n_kept, floor):
        return PRUNED
    clear(ledger.single)
    count, forecast = forecast_slack(space, quad, walk, level, n_kept, is_fresh)
    open_ledger(ledger, quad, walk, level, n_kept, floor)
    clear(ledger.additive)
    base, lost = floor, 0.0
    if is_proved:
        proof, scratch = space.proof, space.builder.rows
        base, lost = certify(proof, space.anchors, quad, count, ledger.additive, scratch, forecast)
        per_line = 15 + (count + 1) * (20 + count + info["anchor_width"]) / 30
        walk.tally[0]["work"] += proof.reach.shape[0] * proof.reach.shape[1] * per_line
    if not bound_counts(ledger, quad, floor - base):
        return PRUNED
    shortfall = slack_of(ledger) - max(forecast, 0.0)
    raise_bound(ledger, quad, walk, level, floor)
    if decide_terms(ledger, quad, walk.states[level]):
        return AGAIN
    if is_fresh:
        is_stale = lost > MOST_LOST_WHEN_NEW * info["price"] and node["n_retries"] < MOST_RETRIES
        node["n_retries"] += 1
    else:  # a leaf is fitted here, where that is cheap, and not by the caller
        is_stale = n_open == 0 or count < info["n_units"] or is_worn(space, quad, lost, shortfall)
    if is_proved and is_stale:
        info["level"] = -1
        return AGAIN
    node["n_retries"] = 0
    return READY


@kernel
def forecast_slack(
    space: CellWorkspace, quad: Quadratic, walk: Walk, level: int, n_kept: int, is_fresh: bool
) -> tuple[int, float]:
    """Solve the quadratic's relaxation. Returns the number of units that the certificate should
    move, and the room that the quadratic leaves. None need to move if the drops alone may prune."""
    info, ledger = quad.info[0], space.ledger
    if info["price"] == 0.0:
        info["price"] = fair_price(ledger, quad)
    rise = info["loss"] - info["floor"]
    is_alive = open_ledger(ledger, quad, walk, level, n_kept, info["loss"] - CAUTION * rise)
    if not (is_alive or is_fresh):
        return variable(0), -inf
    open_ledger(ledger, quad, walk, level, n_kept, info["floor"])
    for attempt in range(2):
        if info["diagonal_width"] == 0 or (attempt > 0 and info["width"] < info["diagonal_width"]):
            tighten_diagonal(quad, space.builder.rows)
        relax(quad)
        if not bound_counts(ledger, quad, additive_costs(quad, ledger.additive) - rise):
            break
        reprice(quad, ledger.rates, fair_price(ledger, quad), ledger.live[LOW], ledger.live[HIGH])
    return info["n_units"], slack_of(ledger)


@kernel
def slack_of(ledger: Ledger) -> float:
    slack = -inf
    for count in range(ledger.live[LOW], ledger.live[HIGH] + 1):
        slack = max(slack, ledger.room[count] - max(ledger.least[count], 0.0))
    return slack


@kernel
def is_worn(space: CellWorkspace, quad: Quadratic, lost: float, shortfall: float) -> bool:
    info = quad.info[0]
    facts, price = space.anchors.facts[info["slot"]], info["price"]
    rise = (info["loss"] - space.sources.facts[info["slot"], 0]["loss"]) * facts["damping"]
    has_drifted = rise * rise > MOST_DRIFT * price * facts["mass"]
    return has_drifted or lost > MOST_LOST * price or shortfall > MOST_SHORTFALL * price


@kernel
def fork(space: CellWorkspace, level: int) -> None:
    fork_quadratic(space.quadratics, level)


traverse = traversal(examine, fork)


@entry_point
def explore(space: CellWorkspace, rules: Rules, walk: Walk, budget: float) -> None:
    traverse(bare(space), bare(rules), bare(walk), budget)
