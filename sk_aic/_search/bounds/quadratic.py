"""A node's quadratic: the directions that only one open term spans, with all else projected out.

Dropping a set D of them raises the loss by `β_Dᵀ (H_DD)⁻¹ β_D`, where `H = G⁻¹`. Directions that
several open terms share stay in every model at no charge, which leaves each bound valid.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, set_scaled
from sk_aic._compiled.matrices import eliminate, move_last
from sk_aic._compiled.memory import padded_empty, padded_zeros
from sk_aic._subsets.rules import KEPT, OPEN
from sk_aic._types import Floats, Ints, Records, States

# Rows of `Quadratic.vectors`.
BETA = 0  # coefficients of the model with every open term in
THETA = 1  # solution of the relaxation
DUAL = 2  # w = G (β − θ)
DIAGONAL = 3  # h, with diag(h) − H positive semidefinite
MIXING = 4  # the first of the rows that `tighten_diagonal` warm-starts from
MIXING_RANK = 4
N_VECTORS = MIXING + MIXING_RANK

# Rows of `Quadratic.indices`. A direction keeps its number, but not its place.
DIRECTION = 0  # place -> direction
PLACE = 1  # direction -> place

# What the bound can charge for: a term, or a pair of terms that a direction leaves with.
UNIT = np.dtype(
    [
        ("term", "i4"),
        ("partner", "i4"),  # −1 for a term alone
        ("first", "i4"),  # its directions ...
        ("stop", "i4"),
        ("priced", "i4"),  # ... and the least that keeping it adds to the rank
        ("shares", "i4"),  # whether deciding it changes what other terms own
    ]
)
INFO = np.dtype(
    [
        ("level", "i8"),  # of the stack, whose node this quadratic describes; −1 if none
        ("width", "i8"),
        ("n_units", "i8"),
        ("n_loose", "i8"),  # open terms that are not the `term` of a unit
        ("sharer", "i8"),  # the term to branch on among those that share; −1 if none does
        ("rank", "i8"),  # of the kept columns
        ("priced", "i8"),  # summed over the units
        ("min_rank", "i8"),  # the ranks that no bound has ruled out yet
        ("max_rank", "i8"),
        ("diagonal_width", "i8"),  # the width when the diagonal was last computed
        ("loss", "f8"),  # with every open term in
        ("error", "f8"),  # bounds the rounding error in the root of a loss
        ("price", "f8"),  # the rise in loss that dropping one more column pays for
        ("slot", "i8"),  # outside least squares: the anchor that it was built from ...
        ("stamp", "i8"),
        ("anchor_width", "i8"),
        ("floor", "f8"),  # ... and a proved bound on `loss`, which is only a forecast there
    ]
)


class Quadratic(NamedTuple):
    gram: Floats
    inverse: Floats
    vectors: Floats
    moves: Floats  # of the residual, per direction and, last, by the drops so far; may be empty
    indices: Ints
    units: Records  # of UNIT
    info: Records  # one INFO


def allocate_quadratics(count: int, width: int, with_moves: bool = False) -> Quadratic:
    """Room for `count` quadratics, stacked along a first axis."""
    info = np.zeros((count, 1), dtype=INFO)
    info["level"] = -1
    gram, inverse = padded_empty(2, count, width, width)  # few of the quadratics are ever used
    vectors, moves = padded_zeros(count, N_VECTORS, width), np.empty((count, 0, 0))
    if with_moves:
        moves = padded_zeros(count, width + 1, width)
    indices, units = np.empty((count, 2, width), dtype=np.int64), np.empty((count, width), UNIT)
    return Quadratic(gram, inverse, vectors, moves, indices, units, info)


@kernel
def quadratic_at(quadratics: Quadratic, level: int) -> Quadratic:
    """Quadratics are reused in a ring, so that a deep stack needs no more memory."""
    slot = level % len(quadratics.info)
    return Quadratic(
        quadratics.gram[slot],
        quadratics.inverse[slot],
        quadratics.vectors[slot],
        quadratics.moves[slot],
        quadratics.indices[slot],
        quadratics.units[slot],
        quadratics.info[slot],
    )


@kernel
def fork_quadratic(quadratics: Quadratic, level: int) -> None:
    source, target = quadratic_at(quadratics, level), quadratic_at(quadratics, level + 1)
    info = source.info[0]
    target.info[0] = info
    target.info[0]["level"] = level + 1 if info["level"] == level else -1
    width = info["width"] if info["level"] == level else 0
    for i in range(width):
        set_scaled(target.gram[i], 1.0, source.gram[i], width)
        set_scaled(target.inverse[i], 1.0, source.inverse[i], width)
        direction = source.indices[DIRECTION, i]
        target.indices[DIRECTION, i], target.indices[PLACE, direction] = direction, i
    for i in range(info["n_units"]):
        target.units[i] = source.units[i]
    for row in range(N_VECTORS):
        set_scaled(target.vectors[row], 1.0, source.vectors[row], width)
    for i in range(width + 1 if len(source.moves) else 0):
        row = i if i < width else len(source.moves) - 1
        set_scaled(target.moves[row], 1.0, source.moves[row], info["anchor_width"])


@kernel
def catch_up(quad: Quadratic, level: int, state: States, n_open: int) -> bool:
    """Apply what `state` has decided since it was last used. False if it must be rebuilt."""
    info, n_left = quad.info[0], 0
    if info["level"] != level:
        return False
    info["level"] = -1
    for i in range(info["n_units"]):
        if state[quad.units[i]["term"]] == OPEN:
            n_left += 1
        elif quad.units[i]["shares"]:
            return False
    if n_left + info["n_loose"] != n_open:
        return False
    n_left = 0
    for i in range(info["n_units"]):
        unit = quad.units[i]
        if state[unit["term"]] == OPEN:
            quad.units[n_left] = unit
            n_left += 1
            continue
        info["priced"] -= unit["priced"]
        info["rank"] += unit["priced"] * (state[unit["term"]] == KEPT)
        for direction in range(unit["first"], unit["stop"]):
            place = quad.indices[PLACE, direction]
            if state[unit["term"]] == KEPT:
                keep_direction(quad, place)
            else:
                drop_direction(quad, place)
            remove_place(quad, place)
    info["n_units"], info["level"] = n_left, level
    return True


@kernel
def keep_direction(quad: Quadratic, j: int) -> None:
    width, dual = quad.info[0]["width"], quad.vectors[DUAL]
    add_scaled(dual, -dual[j] / quad.gram[j, j], quad.gram[j], 0, width)
    eliminate(quad.gram, j, width)


@kernel
def drop_direction(quad: Quadratic, j: int) -> None:
    info, beta, row = quad.info[0], quad.vectors[BETA], quad.inverse[j]
    width, step, moves = info["width"], beta[j] / row[j], quad.moves
    info["loss"] += beta[j] * step
    add_scaled(beta, -step, row, 0, width)
    add_scaled(quad.vectors[DUAL], quad.vectors[THETA, j], quad.gram[j], 0, width)
    for i in range(width if len(moves) else 0):
        target, factor = (len(moves) - 1, step) if i == j else (i, -row[i] / row[j])
        add_scaled(moves[target], factor, moves[j], 0, info["anchor_width"])
    eliminate(quad.inverse, j, width)


@kernel
def remove_place(quad: Quadratic, j: int) -> None:
    """Move the last direction into place `j`."""
    last = quad.info[0]["width"] - 1
    quad.info[0]["width"] = last
    move_last(quad.gram, j, last)
    move_last(quad.inverse, j, last)
    for row in range(N_VECTORS):
        quad.vectors[row, j] = quad.vectors[row, last]
    if len(quad.moves):
        set_scaled(quad.moves[j], 1.0, quad.moves[last], quad.info[0]["anchor_width"])
    direction = quad.indices[DIRECTION, last]
    quad.indices[DIRECTION, j], quad.indices[PLACE, direction] = direction, j
