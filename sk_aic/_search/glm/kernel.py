"""How a node is bounded outside least squares.

A fit costs many times what a bound does, so one anchor serves the nodes below it until its bounds
fall too far short of what its quadratic forecasts.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import (
    bare,
    dot,
    set_scaled,
    tick,  # TEMP
)
from sk_aic._compiled.matrices import clear
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._search.bounds.build import (
    RESPONSE,
    TOLERANCE,
    Builder,
    Source,
    build_frame,
    fill_source,
    source_at,
)
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.factor import Factorisation, list_columns, rank_of_kept
from sk_aic._search.bounds.frame import Frame, catch_up, fork_frame, frame_at
from sk_aic._search.bounds.relaxation import (
    additive_costs,
    choose_branch,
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
from sk_aic._search.glm.anchor import Anchors, drop_anchor
from sk_aic._search.glm.certificate import Certificate, certify
from sk_aic._search.glm.lessons import Lessons, apply_lessons, learn
from sk_aic._search.glm.newton import (
    COEF,
    GRADIENT,
    STEP,
    TRIAL,
    Fit,
    factorise,
    search_line,
    step_extremes,
)
from sk_aic._search.glm.rows import Rows, add_gradient, curve, evaluate, set_aside
from sk_aic._search.walk import (
    AGAIN,
    FROM_RANK,
    PRUNED,
    Walk,
    first_open,
    goes_on,
    record,
    traversal,
)
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, count_states
from sk_aic._types import Floats, Ints, States

READY = -3
MOST_STEPS = 60


class Workspace(NamedTuple):
    urgency: Floats
    rows: Rows
    fit: Fit
    anchors: Anchors
    proof: Certificate
    factorisation: Factorisation
    builder: Builder
    sources: Source
    frames: Frame
    ledger: Ledger
    saturated: Floats  # per view
    null: Floats  # views × coefficients
    null_loss: Floats
    unit: float
    n_rows: int
    n_fixed: int
    stats: Ints
    log: Floats
    lessons: Lessons
    tune: Floats


@kernel
def examine(space: Workspace, rules: Rules, walk: Walk, level: int) -> int:
    node, state, frame = walk.nodes[level], walk.states[level], frame_at(space.frames, level)
    n_kept, n_open = count_states(state)
    info = frame.info[0]
    if n_kept * (len(space.rows.cells) - 1) > walk.wanted.top_ranks[node["bucket"]]:
        return PRUNED
    source = source_at(space.sources, info["slot"])
    has_source = info["level"] == level and source.facts[0]["stamp"] == info["stamp"]
    is_proved = space.anchors.facts[info["slot"]]["is_proved"] != 0
    is_current = has_source and catch_up(frame, level, state, n_open)
    if has_source and not is_current and is_proved and not has_dropped_sharer(space, frame, state):
        space.stats[11] -= tick()  # TEMP
        if not rebuild(space, frame, source, state, level):
            return PRUNED
        space.stats[11] += tick()  # TEMP
        is_current = True
    is_fresh = False
    if not (is_current and (is_proved or info["loss"] == source.facts[0]["loss"])):
        space.stats[18] -= tick()  # TEMP
        outcome = refit(space, frame, walk, level, n_kept)
        space.stats[18] += tick()  # TEMP
        if outcome != READY:
            if outcome >= 0 and n_open == 0:
                record(walk, level, state, np.nan)
                return PRUNED
            return first_open(state) if outcome >= 0 else outcome
        is_fresh = True
    return bound_node(space, frame, walk, level, n_kept, n_open, is_fresh)


@kernel
def slack_of(ledger: Ledger) -> float:
    slack = -inf
    for count in range(ledger.live[LOW], ledger.live[HIGH] + 1):
        slack = max(slack, ledger.room[count] - max(ledger.least[count], 0.0))
    return slack


@kernel
def bound_node(
    space: Workspace, frame: Frame, walk: Walk, level: int, n_kept: int, n_open: int, is_fresh: bool
) -> int:
    info, ledger, state, tune = frame.info[0], space.ledger, walk.states[level], space.tune
    floor, scratch = info["floor"], space.builder.rows
    space.stats[0] += 1
    is_proved = space.anchors.facts[info["slot"]]["is_proved"] != 0
    if not open_ledger(ledger, frame, walk, level, n_kept, floor):
        return PRUNED
    if info["price"] == 0.0:
        info["price"] = fair_price(ledger, frame)
    count, forecast = np.int64(0), -inf
    is_alive = open_ledger(
        ledger, frame, walk, level, n_kept, info["loss"] - tune[1] * (info["loss"] - floor)
    )
    clear(ledger.single)
    is_worth = True
    if is_alive or is_fresh:
        count = info["n_units"]
        open_ledger(ledger, frame, walk, level, n_kept, floor)
        for attempt in range(2):
            if info["diagonal_width"] == 0 or (attempt and info["width"] < info["diagonal_width"]):
                space.stats[14] -= tick()  # TEMP
                tighten_diagonal(frame, scratch)
                space.stats[14] += tick()  # TEMP
            relax(frame)
            offset = additive_costs(frame, ledger.additive) - (info["loss"] - floor)
            if not bound_counts(ledger, frame, offset):
                break
            reprice(
                frame, ledger.rates, fair_price(ledger, frame), ledger.live[LOW], ledger.live[HIGH]
            )
        forecast = slack_of(ledger)
        if tune[2] > 0 and not is_fresh and forecast + info["shortfall"] > tune[2] * info["price"]:
            is_worth = False
    open_ledger(ledger, frame, walk, level, n_kept, floor)
    base, share = floor, 0.0
    clear(ledger.additive)
    if is_proved and is_worth:
        space.stats[13] -= tick()  # TEMP
        base, share = certify(
            space.proof, space.anchors, frame, count, ledger.additive, scratch, forecast
        )
        space.stats[13] += tick()  # TEMP
        n_lines = space.proof.reach.shape[0] * space.proof.reach.shape[1]
        walk.tally[0]["work"] += n_lines * (
            15 + (count + 1) * (20 + count + info["anchor_width"]) / 30
        )
        space.stats[1] += 1
    lg = space.log[space.stats[0] % 50000]
    lg[0], lg[1], lg[2], lg[3], lg[4], lg[5], lg[6], lg[7] = (
        level,
        is_fresh,
        count,
        share,
        forecast,
        -inf,
        info["sharer"],
        info["loss"] - info["floor"],
    )
    if not bound_counts(ledger, frame, floor - base):
        return PRUNED
    slack = slack_of(ledger)
    lg[5] = slack
    raise_bound(ledger, frame, walk, level, floor)
    if decide_terms(ledger, frame, state):
        return AGAIN
    if is_proved and is_worth:
        shortfall = (slack - max(forecast, 0.0)) / info["price"]
        is_stale = False
        if is_fresh:
            if share > tune[3] * info["price"] and walk.nodes[level]["n_retries"] < tune[4]:
                walk.nodes[level]["n_retries"] += 1
                is_stale = True
                space.stats[6] += 1
        else:
            is_stale = (
                share > tune[5] * info["price"] or n_open == 0 or count == 0 < info["n_units"]
            )
            moved = (info["loss"] - info["anchor_loss"]) * space.anchors.facts[info["slot"]][
                "kappa"
            ]
            is_stale = (
                is_stale
                or moved * moved
                > tune[6] * info["price"] * space.anchors.facts[info["slot"]]["mass"]
            )
            is_stale = is_stale or shortfall > tune[24]
            is_stale = is_stale or (
                info["width"] < tune[7] * info["anchor_width"] and slack > tune[8] * info["price"]
            )
        if is_stale:
            info["level"] = -1
            return AGAIN
    walk.nodes[level]["n_retries"] = 0
    if is_proved and is_worth:
        info["shortfall"] = slack - forecast
    if n_open == 0:
        record(walk, level, state, np.nan)
        space.stats[2] += 1
        return PRUNED
    single_costs(frame, ledger.single)
    if info["sharer"] >= 0 and info["n_loose"] == 0 and (not is_proved or tune[22] > 0):
        sharer, info["sharer"] = info["sharer"], -1
        term = choose_branch(frame, ledger.single, space.urgency)
        info["sharer"] = sharer
        return term
    return choose_branch(frame, ledger.single, space.urgency)


@kernel
def refit(space: Workspace, frame: Frame, walk: Walk, level: int, n_kept: int) -> int:
    node, state, rows, fit, tune = (
        walk.nodes[level],
        walk.states[level],
        space.rows,
        space.fit,
        space.tune,
    )
    starts, q, view = space.factorisation.columns.starts, len(rows.cells) - 1, node["view"]
    frame.info[0]["level"] = -1
    rows.order[0] = len(rows.order) - 1
    first = list_columns(starts, state, np.int64(KEPT), rows.order, space.n_fixed)
    count = list_columns(starts, state, np.int64(OPEN), rows.order, first)
    total = list_columns(starts, state, np.int64(DROPPED), rows.order, count)
    if count >= space.n_rows or count * q > len(fit.factor):
        return 0
    rank = rank_of_kept(space.factorisation, state, space.builder.entangled, space.builder.factor)
    if rank < 0:
        return PRUNED
    limit = walk.wanted.limits[node["bucket"], FROM_RANK, rank * q]
    if tune[23] > 0:
        space.stats[17] -= tick()  # TEMP
        n_needed = apply_lessons(space.lessons, state, view, limit)
        space.stats[17] += tick()  # TEMP
        if n_needed != 0:
            return PRUNED if n_needed < 0 else AGAIN
    coef, size, gradient = fit.vectors[COEF], count * q, fit.vectors[GRADIENT]
    has_leftover = False
    for j in range(total):
        for k in range(q):
            coef[j * q + k] = walk.coefs[level, rows.order[j] * q + k]
            has_leftover |= j >= count and coef[j * q + k] != 0.0
    work = space.n_rows * q * (30 + count * (1.0 + size / 25)) + size * size * size / 20
    space.stats[8] -= tick()  # TEMP
    loss, is_settled = evaluate(rows, view, coef, total), True
    space.stats[8] += tick()  # TEMP
    space.stats[3] += 1
    if has_leftover:
        space.stats[4] += 1
        walk.tally[0]["work"] += work
        set_emphasis(space, False)
        leftover = fit.vectors[TRIAL]
        for j in range(total * q):
            leftover[j] = coef[j] if j >= size else 0.0
        clear(gradient)
        space.stats[16] -= tick()  # TEMP
        add_gradient(rows, view, count, gradient)
        space.stats[16] += tick()  # TEMP
        space.stats[16] -= tick()  # TEMP
        curve(rows, leftover, total, count, gradient)
        space.stats[16] += tick()  # TEMP
        space.stats[9] -= tick()  # TEMP
        factorise(rows, fit, count)
        space.stats[9] += tick()  # TEMP
        for j in range(size):
            coef[j] += fit.vectors[STEP, j]
        space.stats[8] -= tick()  # TEMP
        before, loss = loss, evaluate(rows, view, coef, count)
        space.stats[8] += tick()  # TEMP
        is_settled = loss - before < tune[9] * space.unit
    if space.null_loss[view] != space.null_loss[view]:
        for k in range(q):
            fit.vectors[TRIAL, k] = space.null[len(space.null) - q + k]
        space.stats[8] -= tick()  # TEMP
        space.null_loss[view] = evaluate(rows, view, fit.vectors[TRIAL], space.n_fixed)
        space.stats[8] += tick()  # TEMP
        space.stats[8] -= tick()  # TEMP
        loss = evaluate(rows, view, coef, count)
        space.stats[8] += tick()  # TEMP
    trial = fit.vectors[TRIAL]
    for _ in range(0 if is_settled and loss < space.null_loss[view] + space.unit else 30):
        for j in range(count):
            for k in range(q):
                trial[j * q + k] = 0.5 * (coef[j * q + k] + space.null[rows.order[j] * q + k])
        space.stats[8] -= tick()  # TEMP
        reached, is_settled = evaluate(rows, view, trial, count), False
        space.stats[8] += tick()  # TEMP
        if reached >= loss and loss < space.null_loss[view] + space.unit:
            space.stats[8] -= tick()  # TEMP
            evaluate(rows, view, coef, count)
            space.stats[8] += tick()  # TEMP
            break
        set_scaled(coef, 1.0, trial, size)
        loss = reached
    floor, outcome, is_proved = 0.0, READY, False
    while True:
        space.stats[4] += 1
        walk.tally[0]["work"] += work
        set_emphasis(space, is_settled)
        removed = set_aside(rows, view) if is_settled else 0.0
        clear(gradient)
        space.stats[16] -= tick()  # TEMP
        add_gradient(rows, view, count, gradient)
        space.stats[16] += tick()  # TEMP
        space.stats[9] -= tick()  # TEMP
        norm = factorise(rows, fit, count)
        space.stats[9] += tick()  # TEMP
        gain = dot(gradient, gradient, size)
        space.stats[16] -= tick()  # TEMP
        fall, rise = step_extremes(rows, fit, count, 0.0 if is_settled else rows.table.dead_mass)
        space.stats[16] += tick()  # TEMP
        deviance = (loss * (1 - 2e-14) - removed - space.saturated[view]) * (1 - 1e-11)
        lg = space.log[50000 + space.stats[4] % 50000]  # TEMP
        lg[0], lg[1], lg[2], lg[3], lg[4], lg[5], lg[6], lg[7] = (
            node["n_steps"],
            count,
            deviance,
            gain,
            fall,
            rise,
            limit,
            is_settled,
        )  # TEMP
        if is_settled and fall <= 1.0:
            floor = max(floor, deviance - (1.001 + fall) * gain)
        if floor > limit:
            space.stats[5] += 1
            learn(space.lessons, state, view, floor)
            return PRUNED
        is_proved = (
            deviance >= tune[12] * space.unit
            and is_settled
            and fall < tune[10]
            and gain < tune[11] * space.unit
        )
        node["n_steps"] += 1
        if is_proved or deviance < tune[12] * space.unit or node["n_steps"] > MOST_STEPS:
            break
        space.stats[10] -= tick()  # TEMP
        loss = search_line(rows, fit, view, count, loss, gain, rise)
        space.stats[10] += tick()  # TEMP
        is_settled = (
            (gain < tune[13] * space.unit or deviance - 3 * gain > limit)
            and fall < tune[14]
            and not (is_settled and removed > 0.0)
        )
        if not goes_on(walk, 2e8):
            outcome = AGAIN
            break
    for j in range(total):
        for k in range(q):
            walk.coefs[level, rows.order[j] * q + k] = coef[j * q + k] if j < count else 0.0
    if outcome == AGAIN:
        return AGAIN
    node["n_steps"] = 0
    walk.tally[0]["work"] += work
    info, width, begin = frame.info[0], size - first * q, first * q
    above = frame_at(space.frames, level + len(space.frames.info) - 1).info[0]
    info["slot"] = (above["slot"] + 1) % len(space.anchors.facts)
    source, facts = source_at(space.sources, info["slot"]), space.anchors.facts[info["slot"]]
    smallest = norm
    for i in range(size):
        smallest = min(smallest, fit.factor[i, i]) if fit.factor[i, i] > 0.0 else smallest
    for i in range(width):
        row = fit.factor[begin + i]
        for j in range(i, width):
            space.builder.factor[i, j] = row[begin + j] / norm
        source.vectors[RESPONSE, i] = dot(row, coef, size) + gradient[begin + i]
        tolerance = space.factorisation.columns.tolerance[rows.order[first + i // q]]
        source.vectors[TOLERANCE, i] = tolerance * (row[begin + i] == 0.0)
    fill_source(source, space.builder, state, width)
    space.stats[7] += 1
    info["stamp"] = source.facts[0]["stamp"] = space.stats[7]
    source.facts[0]["loss"], source.facts[0]["error"] = (
        max(deviance - gain, floor),
        EPSILON * size * norm / smallest,
    )
    info["floor"], info["anchor_width"], info["anchor_loss"] = floor, width, source.facts[0]["loss"]
    facts["is_proved"], facts["loss"] = is_proved, deviance
    if is_proved:
        space.stats[12] -= tick()  # TEMP
        drop_anchor(space.anchors, info["slot"], rows, fit, begin, count)
        space.stats[12] += tick()  # TEMP
    rebuild(space, frame, source, state, level)
    return READY


@kernel
def rebuild(space: Workspace, frame: Frame, source: Source, state: States, level: int) -> bool:
    rank = rank_of_kept(space.factorisation, state, space.builder.entangled, space.builder.factor)
    if rank >= 0:
        build_frame(frame, space.builder, source, state, frame.moves)
        frame.info[0]["level"], frame.info[0]["rank"] = level, rank * (len(space.rows.cells) - 1)
    return rank >= 0


@kernel
def has_dropped_sharer(space: Workspace, frame: Frame, state: States) -> bool:
    for i in range(frame.info[0]["n_units"]):
        term = frame.units[i]["term"]
        if (
            frame.units[i]["shares"]
            and state[term] == DROPPED
            and not space.builder.entangled[term]
        ):
            return True
    return False


@kernel
def set_emphasis(space: Workspace, for_anchor: bool) -> None:
    rows, reach, tune = space.rows, space.proof.reach, space.tune
    n_lines = len(reach) // len(rows.emphasis)
    a, b = tune[15], tune[16]
    for chunk in range(len(rows.emphasis)):
        emphasis, masses = rows.emphasis[chunk], rows.masses[chunk]
        clear(emphasis)
        for line in range(n_lines if for_anchor else 0):
            row = reach[chunk * n_lines + line]
            for i in range(len(row)):
                emphasis[i] = row[i] if row[i] > emphasis[i] else emphasis[i]
        for i in range(len(emphasis)):
            low, high = 1.0 + a * emphasis[i], b * emphasis[i]
            kappa = low if low > high else high
            most = 1.0 + tune[26] * space.unit * (masses[0, i] + masses[1, i]) / (
                masses[0, i] * masses[1, i] + 1e-200
            )
            kappa = kappa if kappa < most else most
            emphasis[i] = 1.0 / (kappa if kappa < 1e4 else 1e4)


@kernel
def fork(space: Workspace, level: int) -> None:
    fork_frame(space.frames, level)


traverse = traversal(examine, fork)


@entry_point
def explore(space: Workspace, rules: Rules, walk: Walk, budget: float) -> None:
    traverse(bare(space), bare(rules), bare(walk), budget)
