"""Turns a quadratic's relaxation into a proved additive bound on the loss.

Let the anchor have the coefficients β₀, the loss f₀ and the masses m. Masses m (1 + t) ≥ 0 whose
residuals have the products u with the columns give, by convexity, for any β

    loss(β) ≥ f₀ − 2 uᵀ(β − β₀) − 2 Σ m K(1 + t),    K(s) = s log s − s + 1.

The Newton step's move makes u zero. Each unit then gets one move that is orthogonal to all other
columns, and the drops so far get another. For a model that drops the units marked in z, the sum of
those moves leaves uᵀβ = 0, so the right side is a bound F(z) that is free of β. Each line's t lies
in a known interval whatever z is. There K is below a parabola through the relaxation's own z₀:

    F(z) ≥ F(z₀) + gᵀ(z − z₀) − (z − z₀)ᵀ M (z − z₀).

With diag(h) − M positive semidefinite, and z² = z at the corners, that is convex in z. Any
tangent of it is an additive bound. The relaxation affects only how strong it is.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.elementary import log_in_place
from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import (
    add_scaled,
    count_above,
    dot,
    multiply_tile,
    set_scaled,
)
from sk_aic._compiled.matrices import add_cross, clear
from sk_aic._compiled.memory import TILE, padded_zeros
from sk_aic._linalg.tolerances import TINY
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.quadratic import (
    DIAGONAL,
    DUAL,
    MIXING,
    N_VECTORS,
    PLACE,
    THETA,
    Quadratic,
    allocate_quadratics,
    quadratic_at,
)
from sk_aic._search.bounds.relaxation import target_of
from sk_aic._search.glm.anchor import EMPHASIS, MASS, RATIO, Anchors, Singles
from sk_aic._types import Floats, variable

MOST_SHRINKAGE = 0.999  # of a mass; the rest is room for rounding in single precision
SINGLE_ERROR = 4e-6  # of a sum of a chunk's products in single precision, relative to its norms
BOX_SWEEPS = 6

# These shape the moves, and so affect only how strong the bound is.
PAY = 1.5  # a strong unit's move is cut to what pays this many prices ...
DECISIVE_PAY = 1.2  # ... or this multiple of what would force the unit in ...
LONGEST_MOVE = 0.3  # ... if that takes less than this share of a unit's part of the mass
STRONG = 1.05  # in prices; the parabola is centred on keeping a unit that costs more
FRACTIONAL = 0.02  # how far from 0 and 1 a z₀ must be for its `h` to count more
OVERCUT = 1e-4  # ends `shorten` in a few passes

# Rows of `Certificate.spans`: the sums of a line's moves.
LOWEST = 0
CENTRE = 1
HIGHEST = 2

# Rows of `Certificate.vectors`, with an entry per unit.
POINT = 0  # z
SLOPE = 1
MOVE = 2
LENGTH = 3
WHOLE = 4


class Certificate(NamedTuple):
    coordinates: Singles  # of each unit's move and then of the drops', in the anchor's basis
    moves: Singles  # chunks of lines × the same
    spans: Singles  # chunks of lines × 3
    reach: Floats  # per chunk of lines, the most that the units could shrink a mass, undamped
    corners: Quadratic  # one quadratic, whose `inverse` is M
    vectors: Floats
    spare: Floats
    weights: Singles


def allocate_certificate(anchors: Anchors, n_terms: int) -> Certificate:
    _, n_chunks, width, length = anchors.basis.shape
    corners = allocate_quadratics(1, n_terms + TILE + 1)
    corners.inverse[:] = 0.0
    return Certificate(
        np.zeros((n_terms + TILE + 1, width), dtype=np.float32),
        np.zeros((n_chunks, n_terms + TILE + 1, length), dtype=np.float32),
        np.empty((n_chunks, 3, length), dtype=np.float32),
        padded_zeros(n_chunks, length),
        corners,
        padded_zeros(5, max(n_terms + 1, width)),
        padded_zeros(8, length),
        np.empty(length, dtype=np.float32),
    )


@kernel
def certify(
    proof: Certificate,
    anchors: Anchors,
    quad: Quadratic,
    count: int,
    costs: Floats,
    scratch: Floats,
    slack: float,
) -> tuple[float, float]:
    """Fill in the `costs` of the first `count` units; the others cost nothing.

    Returns the loss that they add to, and about what shortening the moves has cost.
    """
    info, corners = quad.info[0], quadratic_at(proof.corners, variable(0))
    slot, point, slope = info["slot"], proof.vectors[POINT], proof.vectors[SLOPE]
    corners.info[0]["width"] = corners.info[0]["diagonal_width"] = count
    choose_moves(
        proof,
        quad,
        corners,
        anchors.positions[slot],
        slack,
        LONGEST_MOVE * anchors.facts[slot]["mass"] / (count + 1),
    )
    is_cut = make_moves(proof, anchors, slot, count, info["anchor_width"])
    divergence = sum_lines(proof, anchors, corners, slot, info["anchor_width"], is_cut)
    lost = 0.0
    for i in range(count + 1):
        cut = 1.0 - proof.vectors[LENGTH, i]
        lost += 0.5 * abs(slope[i]) * cut * cut
        slope[i] *= proof.vectors[LENGTH, i]
    value = anchors.facts[slot]["loss"] + slope[count] - divergence
    size, linear = sqrt(corners.inverse[count, count]), abs(slope[count]) + divergence
    for i in range(count):  # make `value` the parabola's at z = 0, and `slope` its gradient there
        row = corners.inverse[i]
        value += slope[i] * point[i]
        size, linear = size + sqrt(row[i]), linear + abs(slope[i])
        gradient, bend = slope[i] - 2.0 * row[count], dot(row, point, count)
        value -= point[i] * (gradient + bend)
        slope[i] = gradient + 2.0 * bend
    value -= (SINGLE_ERROR + info["error"]) * (size * size + linear)
    if value > info["floor"]:
        info["floor"] = value
    clear(costs)
    return value - take_tangent(proof, quad, corners, costs, scratch), lost


@kernel
def choose_moves(
    proof: Certificate,
    quad: Quadratic,
    corners: Quadratic,
    positions: Floats,
    slack: float,
    longest: float,
) -> None:
    """Fill in `coordinates`, z₀, and as SLOPE what each move gains through `2 uᵀβ₀`."""
    info, move, count = quad.info[0], proof.vectors[MOVE], corners.info[0]["width"]
    for i in range(count + 1):
        set_scaled(move, 1.0 * (i == count), quad.moves[len(quad.moves) - 1], info["anchor_width"])
        if i < count:
            add_unit_move(proof, quad, corners, i, slack, longest)
        proof.vectors[LENGTH, i] = proof.vectors[WHOLE, i] = 1.0
        proof.vectors[SLOPE, i] = 2.0 * dot(move, positions, info["anchor_width"])
        for j in range(info["anchor_width"]):
            proof.coordinates[i, j] = move[j]


@kernel
def add_unit_move(
    proof: Certificate, quad: Quadratic, corners: Quadratic, i: int, slack: float, longest: float
) -> None:
    """A strong unit's move is cut to what pays a little over its price: a long one would widen
    every line's interval, for a cost that the bound cannot use."""
    unit, info, cost, used = quad.units[i], quad.info[0], TINY, 0.0
    for direction in range(unit["first"], unit["stop"]):
        j = quad.indices[PLACE, direction]
        cost += target_of(quad, j) * target_of(quad, j) / quad.vectors[DIAGONAL, j]
        used += target_of(quad, j) * quad.vectors[DUAL, j]
    strength = cost / (info["price"] * unit["priced"])
    length = 1.0 - sqrt(max(1.0 - PAY / strength, 0.0))
    decisive = 1.0 / strength + max(slack, 0.0) / cost
    longer = 1.0 - sqrt(max(1.0 - DECISIVE_PAY * decisive, 0.0))
    if decisive < 1.0 and slack > 0.0 and longer > length and longer * longer * cost < longest:
        length = longer
    point = min(max(used / cost, 0.0), 1.0) * (strength < STRONG)
    proof.vectors[POINT, i], corners.vectors[THETA, i] = point, FRACTIONAL < point < 1 - FRACTIONAL
    for row in range(MIXING, N_VECTORS):
        corners.vectors[row, i] = 0.0
    for direction in range(unit["first"], unit["stop"]):
        j = quad.indices[PLACE, direction]
        u = target_of(quad, j) / quad.vectors[DIAGONAL, j]
        add_scaled(proof.vectors[MOVE], length * u, quad.moves[j], 0, info["anchor_width"])
        for row in range(MIXING, N_VECTORS):
            corners.vectors[row, i] += quad.vectors[row, j] * target_of(quad, j) / (cost * length)


@kernel
def make_moves(proof: Certificate, anchors: Anchors, slot: int, count: int, width: int) -> bool:
    """Fill in `moves`, `spans` and `reach`, and shorten moves until no mass can turn negative.

    Returns whether any had to be shortened.
    """
    is_cut, excess = False, proof.spare[0]
    for chunk in range(len(proof.moves)):
        moves = proof.moves[chunk]
        basis = anchors.basis[slot, chunk]
        lines = anchors.lines[slot, chunk]
        for row in range(0, count + 1, TILE):
            multiply_tile(moves, proof.coordinates, basis, row, width)
        sum_moves(proof, chunk, count, proof.vectors[WHOLE])
        low = proof.spans[chunk, LOWEST]
        high = proof.spans[chunk, HIGHEST]
        reach = proof.reach[chunk]
        drops, step, ratio, emphasis = moves[count], basis[width], lines[RATIO], lines[EMPHASIS]
        for i in range(len(excess) if count else 0):
            own, other = -1.0 * low[i], ratio[i] * high[i]
            reach[i] = (own if own > other else other) / emphasis[i]
        for i in range(len(excess)):
            own = -step[i] - low[i] - (drops[i] if drops[i] < 0.0 else 0.0)
            other = ratio[i] * (step[i] + high[i] + (drops[i] if drops[i] > 0.0 else 0.0))
            excess[i] = own if own > other else other
        for i in range(len(excess) if count_above(excess, MOST_SHRINKAGE, len(excess)) else 0):
            for side in range(2 if excess[i] > MOST_SHRINKAGE else 0):
                factor = ratio[i] if side else -1.0
                shorten(proof, moves, i, count, factor, MOST_SHRINKAGE - factor * step[i])
                is_cut = True
    return is_cut


@kernel
def sum_moves(proof: Certificate, chunk: int, count: int, lengths: Floats) -> None:
    spans, zero = proof.spans[chunk], np.float32(0)
    low, centre, high = spans[LOWEST], spans[CENTRE], spans[HIGHEST]
    for i in range(len(low)):
        low[i] = centre[i] = high[i] = zero
    for unit in range(count):
        row, length = proof.moves[chunk, unit], np.float32(lengths[unit])
        point = np.float32(proof.vectors[POINT, unit])
        for i in range(len(row)):
            move = length * row[i]
            low[i] += move if move < zero else zero
            high[i] += move if move > zero else zero
            centre[i] += point * move


@kernel
def shorten(
    proof: Certificate, moves: Singles, line: int, count: int, factor: float, room: float
) -> None:
    """Take most from the moves that load the line most for what they gain."""
    lengths, gains = proof.vectors[LENGTH], proof.vectors[SLOPE]
    for _ in range(count + 2):
        excess, total = -room, TINY
        for unit in range(count + 1):
            load = max(factor * moves[unit, line], 0.0) * (lengths[unit] > 0.0)
            excess += load * lengths[unit]
            total += load * load / (abs(gains[unit]) + TINY)
        if excess <= 0.0:
            return
        for unit in range(count + 1):
            part = max(factor * moves[unit, line], 0.0) / (abs(gains[unit]) + TINY) / total
            lengths[unit] = max(lengths[unit] - part * (excess + OVERCUT), 0.0)


@kernel
def sum_lines(
    proof: Certificate, anchors: Anchors, corners: Quadratic, slot: int, width: int, is_cut: bool
) -> float:
    """Returns `2 Σ m K` at z₀. Fills in M, with half of that sum's gradient as one more row."""
    count, divergence, weights = corners.info[0]["width"], 0.0, proof.weights
    lengths = proof.vectors[LENGTH]
    for i in range(count + 1):
        clear(corners.inverse[i])
        corners.inverse[i, i] = TINY
    for chunk in range(len(proof.moves)):
        moves = proof.moves[chunk]
        lines = anchors.lines[slot, chunk]
        step = anchors.basis[slot, chunk, width]
        if is_cut:
            sum_moves(proof, chunk, count, lengths)
        own = proof.spare[0]
        centre = proof.spans[chunk, CENTRE]
        last = moves[count]
        drops = lengths[count]
        for i in range(len(own)):
            own[i] = 1.0 + step[i] + centre[i] + drops * last[i]
        divergence += fit_parabolas(proof, chunk, lines)
        slopes, roots, masses = proof.spare[2], proof.spare[4], lines[MASS]
        for i in range(len(weights)):
            weights[i], last[i] = roots[i], masses[i] * slopes[i] / (roots[i] + TINY)
        for unit in range(count):
            row, length = moves[unit], np.float32(lengths[unit])
            for i in range(len(row)):
                row[i] *= length * weights[i]
        add_cross(corners.inverse, moves, count + 1)
    for i in range(count):
        for j in range(i):
            corners.inverse[i, j] = corners.inverse[j, i]
    return divergence


@kernel
def fit_parabolas(proof: Certificate, chunk: int, lines: Floats) -> float:
    """Row 0 of `spare` holds each line's 1 + t at z₀. Row 2 receives the slope, and row 4 the
    root of the curvature."""
    spans, spare, ratio, masses = proof.spans[chunk], proof.spare, lines[RATIO], lines[MASS]
    own, other, log_own, log_other, roots = spare[0], spare[1], spare[2], spare[3], spare[4]
    low, centre, high = spans[LOWEST], spans[CENTRE], spans[HIGHEST]
    for i in range(len(own)):
        other[i] = 1.0 - ratio[i] * (own[i] - 1.0)
    for i in range(len(own)):
        both = 1.0 / (own[i] * other[i])
        a, b = both * other[i], both * own[i] * ratio[i]
        down, up = 1.0 * (centre[i] - low[i]), 1.0 * (high[i] - centre[i])
        # The secant's curvature is convex in where it ends, so one of the two ends has the most.
        below = a * shrinking(a * down) + b * growing(b * down)
        above = a * growing(a * up) + b * shrinking(b * up)
        roots[i] = sqrt(masses[i] * (below if below > above else above))
    for row in range(2):
        set_scaled(spare[2 + row], 1.0, spare[row], len(own))
        log_in_place(spare[2 + row])
    for i in range(len(own)):
        rest = (other[i] * log_other[i] - (other[i] - 1.0)) / ratio[i]
        own[i] = own[i] * log_own[i] - (own[i] - 1.0) + rest
    add_scaled(log_own, -1.0, log_other, 0, len(own))
    return 2.0 * dot(masses, own, len(own))


@kernel
def shrinking(x: float) -> float:
    """At least `2 K(1 − x) / x²`, which is Σ 2 xᵏ / ((k + 1)(k + 2)), for x from 0 to 1."""
    return 1.0 + x * (1 / 3 + x * (1 / 6 + x * (1 / 10 + x * (1 / 15 + x * (1 / 3)))))


@kernel
def growing(x: float) -> float:
    """At least `2 K(1 + x) / x²`, which falls, and whose series alternates."""
    x = x if x < 0.75 else 0.75
    return 1.0 + x * (x * (1 / 6) - 1 / 3)


@kernel
def take_tangent(
    proof: Certificate, quad: Quadratic, corners: Quadratic, costs: Floats, scratch: Floats
) -> float:
    """At the point of the box that is best at the price. Returns `zᵀ(diag(h) − M) z`."""
    count, point, slope = corners.info[0]["width"], proof.vectors[POINT], proof.vectors[SLOPE]
    tighten_diagonal(corners, scratch)
    diagonal, offset = corners.vectors[DIAGONAL], 0.0
    for sweep in range(BOX_SWEEPS + 1):
        for i in range(count):
            row = corners.inverse[i]
            bend = diagonal[i] * point[i] - dot(row, point, count)
            costs[i] = slope[i] - diagonal[i] + 2.0 * bend
            if sweep == BOX_SWEEPS:
                offset += point[i] * bend
            else:
                excess = costs[i] - quad.info[0]["price"] * quad.units[i]["priced"]
                point[i] = min(max(point[i] - excess / (2.0 * (diagonal[i] - row[i])), 0.0), 1.0)
    return offset
