"""The last levels of a long summing enumeration, where nearly all of its time goes.

The tree is walked depth-first, for a batch of Gram matrices at once. The batch lies along the
last axis of every array, so each inner loop fills the processor's vector lanes. Only upper
triangles are used, and a row keeps its place in the matrix at every depth.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import bare
from sk_aic._types import Flags, Floats, Ints

# Rows of `Tail.places`, each with an entry per level.
SOURCE = 0  # where in `grams` its matrix is
TARGET = 1  # where in `moments` and `noise` its sums go
RANK = 2  # the columns kept above it


class Tail(NamedTuple):
    starts: Ints  # of each term's columns; the last is the place of y
    grams: Floats  # grams[c + 1] is what is left after column c; grams[0] is the input
    loadings: Floats  # per column; on the diagonal, its inverse pivot
    moments: Floats  # moments[0] and noise[0] are the output
    noise: Floats
    shares: Floats  # the weight with each term, and without, summed over all calls
    places: Ints


def allocate_tail(starts: Ints, n_lanes: int) -> Tail:
    n_terms, size = len(starts) - 1, starts[-1] + 1
    return Tail(
        starts,
        np.zeros((size, size, size, n_lanes)),
        np.zeros((size, size, n_lanes)),
        np.zeros((n_terms + 1, size, size, n_lanes)),
        np.zeros((n_terms + 1, n_lanes)),
        np.zeros((2, n_terms, n_lanes)),
        np.zeros((3, n_terms + 1), dtype=np.int64),
    )


@entry_point
def sum_tail(tail: Tail, n: float, par: Floats, inverse_df: Floats, allowed: Flags) -> None:
    """A model weighs `(par / loss) ** (n / 2)`, where `par` and `inverse_df` go by its rank.

    `allowed` has a row for each leaf, or one for all. A leaf's number has a bit set for each
    dropped term, the last term lowest.
    """
    visit_leaves(bare(tail), n, bare(par), bare(inverse_df), bare(allowed))


@kernel
def visit_leaves(tail: Tail, n: float, par: Floats, inverse_df: Floats, allowed: Flags) -> None:
    starts, places, n_terms = tail.starts, tail.places, len(tail.starts) - 1
    y, level = starts[n_terms], 0
    for leaf in range(1 << n_terms):
        while level < n_terms:
            source = places[SOURCE, level]
            for column in range(starts[level], starts[level + 1]):
                project(tail.grams[source], column, tail.loadings[column], tail.grams[column + 1])
                source = column + 1
            places[SOURCE, level + 1], places[TARGET, level + 1] = source, places[TARGET, level]
            places[RANK, level + 1] = places[RANK, level] + starts[level + 1] - starts[level]
            level += 1
        losses = tail.grams[places[SOURCE, level], y, y]
        target, rank = places[TARGET, level], places[RANK, level]
        weights, noise = tail.moments[target, y, y], tail.noise[target]
        raise_to_power(losses, n, par[rank], allowed[min(leaf, len(allowed) - 1)], weights, noise)
        for lane in range(len(noise)):
            noise[lane] = weights[lane] * losses[lane] * inverse_df[rank, lane]
        level -= 1
        while level >= 0 and (leaf >> (n_terms - 1 - level)) & 1:
            join_dropped(tail, level)
            level -= 1
        if level >= 0:
            join_kept(tail, level)
            places[SOURCE, level + 1], places[TARGET, level + 1] = places[SOURCE, level], level + 1
            places[RANK, level + 1] = places[RANK, level]
            level += 1


@kernel
def project(gram: Floats, column: int, loadings: Floats, left: Floats) -> None:
    size, n_lanes = len(gram), gram.shape[2]
    for lane in range(n_lanes):
        loadings[column, lane] = 1.0 / gram[column, column, lane]
    for j in range(column + 1, size):
        for lane in range(n_lanes):
            loadings[j, lane] = gram[column, j, lane] * loadings[column, lane]
        for i in range(column + 1, j + 1):
            for lane in range(n_lanes):
                left[i, j, lane] = gram[i, j, lane] - gram[column, i, lane] * loadings[j, lane]


@kernel
def raise_to_power(
    losses: Floats, n: float, par: Floats, allowed: Flags, weights: Floats, powers: Floats
) -> None:
    """Repeated squaring vectorises, which a logarithm and an exponential would not."""
    exponent = int(n / 2)
    rest = n / 2 - exponent
    for lane in range(len(losses)):
        powers[lane] = par[lane] / losses[lane] * allowed[lane]
        weights[lane] = sqrt(powers[lane]) if rest == 0.5 else 1.0
    for lane in range(len(losses) if rest != 0.0 and rest != 0.5 else 0):  # with sampling weights
        weights[lane] = powers[lane] ** rest
    while exponent > 0:
        for lane in range(len(losses)):
            power, weight = powers[lane], weights[lane]
            for bit in range(4):
                weight *= power if (exponent >> bit) & 1 else 1.0
                power *= power
            powers[lane], weights[lane] = power, weight
        exponent >>= 4


@kernel
def join_kept(tail: Tail, level: int) -> None:
    target, y = tail.places[TARGET, level], tail.starts[len(tail.starts) - 1]
    add(tail.shares[0, level], tail.moments[target, y, y])
    for column in range(tail.starts[level + 1] - 1, tail.starts[level] - 1, -1):
        extend(tail.moments[target], column, tail.loadings[column], tail.noise[target])


@kernel
def join_dropped(tail: Tail, level: int) -> None:
    target, y = tail.places[TARGET, level], tail.starts[len(tail.starts) - 1]
    add(tail.shares[1, level], tail.moments[level + 1, y, y])
    add(tail.noise[target], tail.noise[level + 1])
    for i in range(tail.starts[level + 1], y + 1):
        for j in range(i, y + 1):
            add(tail.moments[target, i, j], tail.moments[level + 1, i, j])


@kernel
def extend(moments: Floats, column: int, loadings: Floats, noise: Floats) -> None:
    """Fill the row of a coefficient that is minus `loadings` times the later ones."""
    size, n_lanes = len(moments), moments.shape[2]
    y = size - 1
    for lane in range(n_lanes):
        moments[column, column, lane] = noise[lane] * loadings[column, lane]
    for i in range(column + 1, size):
        row = moments[column, i]
        for lane in range(n_lanes):
            row[lane] = -moments[i, y, lane] * loadings[y, lane]
        for j in range(column + 1, y):
            subtract_product(row, moments[min(i, j), max(i, j)], loadings[j])
        subtract_product(moments[column, column], row, loadings[i])


@kernel
def add(total: Floats, part: Floats) -> None:
    for lane in range(len(total)):
        total[lane] += part[lane]


@kernel
def subtract_product(total: Floats, first: Floats, second: Floats) -> None:
    for lane in range(len(total)):
        total[lane] -= first[lane] * second[lane]
