"""Fits the largest model of a node, until that prunes the node or can anchor its bounds.

Losses are measured from the saturated model's. The constants here affect only speed, but for the
three that say how rounding is allowed for.
"""

from math import isnan
from typing import NamedTuple

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import dot, set_scaled
from sk_aic._compiled.matrices import clear
from sk_aic._linalg.tolerances import EPSILON, TINY
from sk_aic._search.bounds.build import RESPONSE, TOLERANCE, Source, fill_source, source_at
from sk_aic._search.bounds.factor import list_columns
from sk_aic._search.bounds.quadratic import Quadratic, quadratic_at
from sk_aic._search.glm.anchor import drop_anchor
from sk_aic._search.glm.lessons import learn
from sk_aic._search.glm.newton import (
    COEF,
    GRADIENT,
    STEP,
    TRIAL,
    factorise,
    search_line,
    step_extremes,
)
from sk_aic._search.glm.rows import add_gradient, curve, evaluate, set_aside
from sk_aic._search.glm.workspace import CellWorkspace
from sk_aic._search.walk import AGAIN, PRUNED, Walk, goes_on
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN
from sk_aic._types import States, variable

READY = -3  # a quadratic can be built; distinct from what `examine` returns

LOSS_ERROR = 2e-14  # relative, of the sum over the rows
DEVIANCE_ERROR = 1e-11  # relative, of that and of the saturated loss after their difference
GAIN_ERROR = 1e-3  # relative, of a gain from a factor that keeps half of its digits

MOST_STEPS = 60
MOST_HALVINGS = 30  # of the way to the null model, from a start that is worse than that
WORK_PER_CALL = 2e8  # a longer fit pauses, so that `max_time` and Ctrl-C can act

# In `CellWorkspace.unit`s.
NEAR_START = 20.0  # a start whose loss rose by less is tried as an anchor at once
NEAR_GAIN = 1.0  # after a step that promised less, the next one is
ANCHOR_GAIN = 0.1  # an anchor's step promises less
PERFECT = 0.5  # a fit with less deviance has no masses left to move
MOST_EMPHASIS_COST = 1.0  # per row

# Shares of its mass that a step takes from a cell.
NEAR_FALL = 1.3
ANCHOR_FALL = 0.5  # leaves the rest to the units' moves

# A row that the last bound could have emptied is given less say in the moves of the next.
DAMPING = 0.2
SAFETY = 1.1
MOST_DAMPING = 1e4


class Listed(NamedTuple):
    """Where `CellRows.order` ends each kind of column. They follow the intercept's."""

    kept: int
    open: int
    dropped: int


class Descended(NamedTuple):
    status: int  # READY, PRUNED or AGAIN
    is_proved: bool  # whether the fit can anchor a certificate
    deviance: float
    gain: float  # that the last step promises
    floor: float  # proved: no model of the node has a lower loss
    norm: float  # of a typical weighted column


@kernel
def list_node(space: CellWorkspace, state: States) -> Listed:
    starts, order = space.factorisation.columns.starts, space.rows.order
    order[0] = len(order) - 1
    kept = list_columns(starts, state, variable(KEPT), order, space.n_fixed)
    end = list_columns(starts, state, variable(OPEN), order, kept)
    return Listed(kept, end, list_columns(starts, state, variable(DROPPED), order, end))


@kernel
def fit_node(space: CellWorkspace, walk: Walk, level: int, listed: Listed, limit: float) -> int:
    """From the node's stored coefficients. A model with a loss above `limit` is not wanted."""
    order, coef, q = space.rows.order, space.fit.vectors[COEF], len(space.rows.cells) - 1
    view, stored = walk.nodes[level]["view"], walk.coefs[level]
    for j in range(listed.dropped * q):
        coef[j] = stored[order[j // q] * q + j % q]
    loss, is_near = shed_dropped(space, walk, view, listed)
    loss, is_near = retreat(space, view, listed.open, loss, is_near)
    outcome = take_steps(space, walk, level, listed.open, loss, is_near, limit)
    if outcome.status == PRUNED:
        learn(space.lessons, walk.states[level], view, outcome.floor)
        return PRUNED
    for j in range(listed.dropped * q):
        stored[order[j // q] * q + j % q] = coef[j] if j < listed.open * q else 0.0
    if outcome.status == READY:
        walk.nodes[level]["n_steps"] = 0
        count_step(space, walk, listed.open)
        keep_fit(
            space, quadratic_at(space.quadratics, level), level, walk.states[level], listed, outcome
        )
    return outcome.status


@kernel
def count_step(space: CellWorkspace, walk: Walk, n_columns: int) -> None:
    q = len(space.rows.cells) - 1
    size = n_columns * q
    passes = space.n_rows * q * (30 + n_columns * (1.0 + size / 25))
    walk.tally[0]["work"] += passes + size * size * size / 20


@kernel
def shed_dropped(space: CellWorkspace, walk: Walk, view: int, listed: Listed) -> tuple[float, bool]:
    """Let the other columns take over from the dropped ones, by one step from the parent's fit.

    Returns the loss, and whether the fit is likely to be near its maximum.
    """
    rows, vectors, q = space.rows, space.fit.vectors, len(space.rows.cells) - 1
    coef, leftover, size, has_leftover = vectors[COEF], vectors[TRIAL], listed.open * q, False
    for j in range(listed.dropped * q):
        leftover[j] = coef[j] if j >= size else 0.0
        has_leftover |= leftover[j] != 0.0
    before = evaluate(rows, view, coef, listed.dropped)
    if not has_leftover:
        return before, True
    count_step(space, walk, listed.open)
    set_emphasis(space, variable(0))
    clear(vectors[GRADIENT])
    add_gradient(rows, view, listed.open, vectors[GRADIENT])
    curve(rows, leftover, listed.dropped, listed.open, vectors[GRADIENT])
    factorise(rows, space.fit, listed.open)
    for j in range(size):
        coef[j] += vectors[STEP, j]
    loss = evaluate(rows, view, coef, listed.open)
    return loss, loss - before < NEAR_START * space.unit


@kernel
def retreat(
    space: CellWorkspace, view: int, n_columns: int, loss: float, is_near: bool
) -> tuple[float, bool]:
    """Halve a poor start's distance to the null model while that helps, as after separation."""
    rows, q = space.rows, len(space.rows.cells) - 1
    coef, trial = space.fit.vectors[COEF], space.fit.vectors[TRIAL]
    if isnan(space.null_loss[view]):
        for k in range(q):
            trial[k] = space.null[len(space.null) - q + k]
        space.null_loss[view] = evaluate(rows, view, trial, space.n_fixed)
        evaluate(rows, view, coef, n_columns)
    tolerable = space.null_loss[view] + space.unit
    if is_near and loss < tolerable:
        return loss, True
    for _ in range(MOST_HALVINGS):
        for j in range(n_columns * q):
            trial[j] = 0.5 * (coef[j] + space.null[rows.order[j // q] * q + j % q])
        reached = evaluate(rows, view, trial, n_columns)
        if loss <= reached and loss < tolerable:
            evaluate(rows, view, coef, n_columns)
            break
        set_scaled(coef, 1.0, trial, n_columns * q)
        loss = reached
    return loss, False


@kernel
def take_steps(
    space: CellWorkspace,
    walk: Walk,
    level: int,
    n_columns: int,
    loss: float,
    is_near: bool,
    limit: float,
) -> Descended:
    """Newton's steps. One that `is_near` is taken as an anchor's would be, and proves a floor:
    if no mass falls by more than the share `fall` ≤ 1, then 2 Σ m K ≤ (1 + fall) · gain."""
    rows, fit, node, unit = space.rows, space.fit, walk.nodes[level], space.unit
    view, gradient, floor = node["view"], fit.vectors[GRADIENT], 0.0
    while True:
        count_step(space, walk, n_columns)
        set_emphasis(space, int(is_near))
        removed = set_aside(rows, view) if is_near else 0.0
        clear(gradient)
        add_gradient(rows, view, n_columns, gradient)
        norm = factorise(rows, fit, n_columns)
        gain = dot(gradient, gradient, n_columns * (len(rows.cells) - 1))
        fall, rise = step_extremes(rows, fit, n_columns, 0.0 if is_near else rows.table.dead_mass)
        deviance = loss * (1 - LOSS_ERROR) - removed - space.saturated[view]
        deviance *= 1 - DEVIANCE_ERROR
        if is_near and fall <= 1.0:
            floor = max(floor, deviance - (1 + GAIN_ERROR + fall) * gain)
        is_perfect = deviance < PERFECT * unit
        is_proved = is_near and fall < ANCHOR_FALL and gain < ANCHOR_GAIN * unit and not is_perfect
        node["n_steps"] += 1
        status = PRUNED if floor > limit else READY
        if not (floor > limit or is_proved or is_perfect or node["n_steps"] > MOST_STEPS):
            loss = search_line(rows, fit, view, n_columns, loss, gain, rise)
            may_end = gain < NEAR_GAIN * unit or deviance - 3 * gain > limit
            # Cells that were set aside may have to come back, which takes a plain step.
            is_near = may_end and fall < NEAR_FALL and not removed > 0.0
            if goes_on(walk, WORK_PER_CALL):
                continue
            status = AGAIN
        return Descended(status, is_proved, deviance, gain, floor, norm)


@kernel
def set_emphasis(space: CellWorkspace, for_anchor: int) -> None:
    rows, reach = space.rows, space.proof.reach
    n_lines, most_cost = len(reach) // len(rows.emphasis), MOST_EMPHASIS_COST * space.unit
    for chunk in range(len(rows.emphasis)):
        emphasis, masses = rows.emphasis[chunk], rows.masses[chunk]
        clear(emphasis)
        for line in range(n_lines if for_anchor else 0):
            row = reach[chunk * n_lines + line]
            for i in range(len(row)):
                emphasis[i] = row[i] if row[i] > emphasis[i] else emphasis[i]
        for i in range(len(emphasis)):
            low, high = 1.0 + DAMPING * emphasis[i], SAFETY * emphasis[i]
            first, second = masses[0, i], masses[1, i]
            most = 1.0 + most_cost * (first + second) / (first * second + TINY)
            damping = low if low > high else high
            damping = damping if damping < most else most
            emphasis[i] = 1.0 / (damping if damping < MOST_DAMPING else MOST_DAMPING)


@kernel
def keep_fit(
    space: CellWorkspace,
    quad: Quadratic,
    level: int,
    state: States,
    listed: Listed,
    outcome: Descended,
) -> None:
    """As a source and an anchor, in the slot after that of the node's parent."""
    info, q = quad.info[0], len(space.rows.cells) - 1
    above = quadratic_at(space.quadratics, level + len(space.quadratics.info) - 1).info[0]
    slot = (above["slot"] + 1) % len(space.anchors.facts)
    source, facts = source_at(space.sources, slot), space.anchors.facts[slot]
    copy_open_part(space, source, listed, outcome.norm)
    fill_source(source, space.builder, state, (listed.open - listed.kept) * q)
    space.n_anchored[0] += 1
    info["slot"], info["floor"] = slot, outcome.floor
    info["stamp"] = source.facts[0]["stamp"] = space.n_anchored[0]
    info["anchor_width"] = source.facts[0]["width"]
    source.facts[0]["loss"] = max(outcome.deviance - outcome.gain, outcome.floor)
    facts["is_proved"], facts["loss"] = outcome.is_proved, outcome.deviance
    if outcome.is_proved:
        drop_anchor(space.anchors, slot, space.rows, space.fit, listed.kept * q, listed.open)


@kernel
def copy_open_part(space: CellWorkspace, source: Source, listed: Listed, norm: float) -> None:
    """Of the fit's factor, and of the response that its quadratic has."""
    fit, q, smallest = space.fit, len(space.rows.cells) - 1, norm
    begin, size = listed.kept * q, listed.open * q
    for i in range(size):
        smallest = min(smallest, fit.factor[i, i]) if fit.factor[i, i] > 0.0 else smallest
    source.facts[0]["error"] = EPSILON * size * norm / smallest
    for i in range(begin, size):
        row, tolerance = fit.factor[i], space.factorisation.columns.tolerance
        for j in range(i, size):
            space.builder.factor[i - begin, j - begin] = row[j] / norm
        response = dot(row, fit.vectors[COEF], size) + fit.vectors[GRADIENT, i]
        source.vectors[RESPONSE, i - begin] = response
        source.vectors[TOLERANCE, i - begin] = tolerance[space.rows.order[i // q]] * (row[i] == 0.0)
