"""A node's quadratic: its undecided columns, with the kept ones projected out.

Dropping a set D of them raises the loss by `β_Dᵀ (H_DD)⁻¹ β_D`, where `H = G⁻¹`.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, copy, padded_zeros
from sk_aic._subsets.rules import KEPT, OPEN
from sk_aic._types import Floats, Ints, Records, States

# Rows of `Frame.vectors`.
BETA = 0  # coefficients of the model with every undecided column in
THETA = 1  # solution of the relaxation
DUAL = 2  # w = G (β − θ)
DIAGONAL = 3  # h, with diag(h) − H positive semidefinite
MIXING = 4  # the first of the rows that `tighten_diagonal` warm-starts from
MIXING_RANK = 4
N_VECTORS = MIXING + MIXING_RANK

# Rows of `Frame.indices`.
COLUMN = 0  # place in the frame -> column
PLACE = 1  # column -> place in the frame
TERMS = 2  # the frame's terms, by the cost that they last had

INFO = np.dtype(
    [
        ("level", "i8"),  # of the stack, whose node this frame describes; -1 if none
        ("width", "i8"),
        ("n_terms", "i8"),
        ("rank", "i8"),  # of the kept columns
        ("n_loose", "i8"),  # open terms that are too collinear to be in the frame
        ("min_rank", "i8"),  # the ranks that no bound has ruled out yet
        ("max_rank", "i8"),
        ("diagonal_width", "i8"),  # the width when the diagonal was last computed
        ("loss", "f8"),  # with every open term in
        ("error", "f8"),  # bounds the rounding error in the root of a loss
        ("price", "f8"),  # the rise in loss that dropping one more column pays for
    ]
)


class Frame(NamedTuple):
    gram: Floats
    inverse: Floats
    vectors: Floats
    indices: Ints
    info: Records  # one INFO


def allocate_frames(count: int, width: int, n_indices: int) -> Frame:
    """Room for `count` frames, stacked along a first axis."""
    info = np.zeros((count, 1), dtype=INFO)
    info["level"] = -1
    gram, inverse = padded_zeros(2, count, width, width)
    indices = np.empty((count, 3, n_indices), dtype=np.int64)
    return Frame(gram, inverse, padded_zeros(count, N_VECTORS, width), indices, info)


@kernel
def frame_at(frames: Frame, level: int) -> Frame:
    """Frames are reused in a ring, so that a deep stack needs no more memory."""
    slot = level % len(frames.info)
    return Frame(
        frames.gram[slot],
        frames.inverse[slot],
        frames.vectors[slot],
        frames.indices[slot],
        frames.info[slot],
    )


@kernel
def holds_column(frame: Frame, column: int) -> bool:
    place = frame.indices[PLACE, column]
    return 0 <= place < frame.info[0]["width"] and frame.indices[COLUMN, place] == column


@kernel
def copy_frame(source: Frame, target: Frame) -> None:
    target.info[0] = source.info[0]
    width = source.info[0]["width"]
    for i in range(width):
        copy(target.gram[i], source.gram[i], width)
        copy(target.inverse[i], source.inverse[i], width)
        column = source.indices[COLUMN, i]
        target.indices[COLUMN, i] = column
        target.indices[PLACE, column] = i
        target.indices[TERMS, i] = source.indices[TERMS, i]
    for row in range(N_VECTORS):
        copy(target.vectors[row], source.vectors[row], width)


@kernel
def apply_decisions(frame: Frame, starts: Ints, state: States) -> None:
    """Take out of the frame the terms that `state` has decided since it was last here."""
    info, terms = frame.info[0], frame.indices[TERMS]
    n_open = 0
    for i in range(info["n_terms"]):
        term = terms[i]
        if state[term] == OPEN:
            terms[n_open] = term
            n_open += 1
            continue
        for column in range(starts[term], starts[term + 1]):
            place = frame.indices[PLACE, column]
            if state[term] == KEPT:
                keep_column(frame, place)
            else:
                drop_column(frame, place)
            remove_place(frame, place)
    info["n_terms"] = n_open


@kernel
def keep_column(frame: Frame, j: int) -> None:
    info, dual = frame.info[0], frame.vectors[DUAL]
    info["rank"] += 1
    add_scaled(dual, -dual[j] / frame.gram[j, j], frame.gram[j], 0, info["width"])
    eliminate(frame.gram, j, info["width"])


@kernel
def drop_column(frame: Frame, j: int) -> None:
    info, beta = frame.info[0], frame.vectors[BETA]
    step = beta[j] / frame.inverse[j, j]
    info["loss"] += beta[j] * step
    add_scaled(beta, -step, frame.inverse[j], 0, info["width"])
    add_scaled(frame.vectors[DUAL], frame.vectors[THETA, j], frame.gram[j], 0, info["width"])
    eliminate(frame.inverse, j, info["width"])


@kernel
def eliminate(matrix: Floats, j: int, width: int) -> None:
    """The Schur complement of entry `j`, in place."""
    pivot_row = matrix[j]
    scale = -1.0 / pivot_row[j]
    for i in range(width):
        if i != j:
            add_scaled(matrix[i], scale * pivot_row[i], pivot_row, 0, width)


@kernel
def remove_place(frame: Frame, j: int) -> None:
    """Move the last column into place `j`."""
    last = frame.info[0]["width"] - 1
    frame.info[0]["width"] = last
    move_last(frame.gram, j, last)
    move_last(frame.inverse, j, last)
    for row in range(N_VECTORS):
        frame.vectors[row, j] = frame.vectors[row, last]
    column = frame.indices[COLUMN, last]
    frame.indices[COLUMN, j] = column
    frame.indices[PLACE, column] = j


@kernel
def move_last(matrix: Floats, j: int, last: int) -> None:
    """In a symmetric matrix, overwrite row and column `j` with row and column `last`."""
    copy(matrix[j], matrix[last], last + 1)
    for i in range(last):
        matrix[i, j] = matrix[i, last]
