"""Builds a quadratic from the triangular factor R of a node's open columns.

Row j of R⁻¹ is orthogonal to every column but j, so dropping j may move the residual along it.
Where columns are dependent, or nearly so, some of those rows are huge. The combinations of a
term's rows that are not huge are its own directions. Two terms that own nothing alone, such as
two levels of a full one-hot block, may own a direction together.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, dot, set_scaled
from sk_aic._compiled.matrices import clear
from sk_aic._compiled.memory import padded_zeros
from sk_aic._linalg.tolerances import EPSILON, WELL_CONDITIONED
from sk_aic._search.bounds.quadratic import BETA, DIRECTION, DUAL, PLACE, THETA, Quadratic
from sk_aic._subsets.rules import DROPPED, OPEN
from sk_aic._types import Flags, Floats, Ints, Records, States, variable

WIDEST = 1000  # columns; building a wider quadratic would keep Ctrl-C waiting
MAX_INFLATION = WELL_CONDITIONED  # of a variance, which then keeps half of its digits
PARALLEL = 0.99  # the squared cosine above which two huge rows are tried as a pair

# Rows of `Source.vectors`, with an entry per open column.
RESPONSE = 0  # in the orthonormal basis that R refers to
TOLERANCE = 1  # for a dependent column, the loading below which it owes nothing to another; else 0

SOURCE = np.dtype(
    [
        ("width", "i8"),
        ("loss", "f8"),
        ("error", "f8"),  # about what rounding does to a residual norm, relative to the response's
        ("stamp", "i8"),  # which quadratics know it by
    ]
)


class Source(NamedTuple):
    """One factorisation, from which the quadratic of any node below its own can come."""

    duals: Floats  # the rows of R⁻¹
    vectors: Floats
    state: States
    gains: Floats  # per term, about what adding it to the kept ones would gain
    facts: Records  # one SOURCE


class Builder(NamedTuple):
    starts: Ints  # term -> its first column
    entangled: Flags  # the terms whose columns may not all add to a model's rank
    factor: Floats  # R, of columns of about unit norm; a dependent column's row is zero
    rows: Floats  # those of the dropped terms and the open ones, then room for those of two terms
    loose: Ints  # rows of (term, its first row)


def allocate_sources(count: int, n_terms: int, width: int) -> Source:
    """Stacked along a first axis."""
    states, gains = np.zeros((count, n_terms), dtype=np.int8), np.empty((count, n_terms))
    facts = np.zeros((count, 1), dtype=SOURCE)
    return Source(
        padded_zeros(count, width, width), padded_zeros(count, 2, width), states, gains, facts
    )


def allocate_builder(starts: Ints, entangled: Flags, width: int) -> Builder:
    factor, rows = padded_zeros(width + 1, width), padded_zeros(2 * width + 1, width)
    return Builder(starts, entangled, factor, rows, np.empty((len(entangled), 2), dtype=np.int64))


@kernel
def source_at(sources: Source, slot: int) -> Source:
    duals, vectors = sources.duals[slot], sources.vectors[slot]
    return Source(duals, vectors, sources.state[slot], sources.gains[slot], sources.facts[slot])


@kernel
def fill_source(source: Source, builder: Builder, state: States, width: int) -> None:
    """From `factor` and `vectors`, which hold the open columns in the order of their terms."""
    factor, first = builder.factor, 0
    source.facts[0]["width"] = width
    for j in range(width - 1, -1, -1):
        row, tolerance = source.duals[j], source.vectors[TOLERANCE, j]
        clear(row)
        row[j] = 1.0
        for k in range(j + 1, width):
            add_scaled(row, -factor[j, k], source.duals[k], k, width)
        # In place of a zero pivot, one that makes a row huge just where its loading counts.
        pivot = tolerance / sqrt(MAX_INFLATION) if tolerance > 0.0 else factor[j, j]
        set_scaled(row, 1.0 / pivot, row, width)
    for term in range(len(state)):
        count = (builder.starts[term + 1] - builder.starts[term]) * (state[term] == OPEN)
        source.state[term], source.gains[term] = state[term], 0.0
        for column in range(first, first + count):
            product, square = 0.0, 1.0 / MAX_INFLATION
            for i in range(column + 1):
                product += factor[i, column] * source.vectors[RESPONSE, i]
                square += factor[i, column] * factor[i, column]
            source.gains[term] += product * product / (square * count)
        first += count


@kernel
def build_quadratic(
    quad: Quadratic, builder: Builder, source: Source, state: States, own: Floats
) -> None:
    """`own` receives the directions, and as its last row the move that the drops make."""
    info, width = quad.info[0], source.facts[0]["width"]
    info["width"] = info["n_units"] = info["n_loose"] = info["priced"] = 0
    info["min_rank"], info["max_rank"] = 0, builder.starts[len(state)]
    info["diagonal_width"], info["price"], info["sharer"] = 0, 0.0, -1
    first = gather_rows(builder, source, state, variable(DROPPED), variable(0))
    split_rows(
        builder.rows, source, first, gather_rows(builder, source, state, variable(OPEN), first)
    )
    drops = own[len(own) - 1]
    clear(drops)
    for i in range(first):
        row = builder.rows[i]
        along = dot(row, source.vectors[RESPONSE], width) / dot(row, row, width)
        add_scaled(drops, along, row, 0, width)
    info["loss"] = source.facts[0]["loss"] + dot(drops, drops, width)
    for term in range(len(state)):
        if state[term] == OPEN:
            first = add_open_term(quad, builder, source, own, term, first)
    pair_loose_terms(quad, builder, source, own)
    inflation = fill_matrices(quad, own, source.vectors[RESPONSE], width)
    info["error"] = 32 * (EPSILON * inflation + source.facts[0]["error"])


@kernel
def gather_rows(builder: Builder, source: Source, state: States, wanted: int, count: int) -> int:
    """Append to `rows` those of the terms that were open, and are now in one state."""
    place = 0
    for term in range(len(state)):
        n_columns = builder.starts[term + 1] - builder.starts[term]
        for _ in range(n_columns if source.state[term] == OPEN else 0):
            if state[term] == wanted:
                set_scaled(builder.rows[count], 1.0, source.duals[place], source.facts[0]["width"])
                count += 1
            place += 1
    return count


@kernel
def add_open_term(
    quad: Quadratic, builder: Builder, source: Source, own: Floats, term: int, first: int
) -> int:
    """As a unit, or as a loose term. Returns where its rows end."""
    info, count = quad.info[0], builder.starts[term + 1] - builder.starts[term]
    n_own = split_rows(builder.rows[first:], source, count, count)
    priced = n_own if builder.entangled[term] else count
    if priced > 0:
        add_unit(
            quad, own, builder.rows[first + count - n_own :], n_own, source.facts[0]["width"], term
        )
        quad.units[info["n_units"] - 1]["priced"] = priced
        quad.units[info["n_units"] - 1]["shares"] = n_own < count
    else:
        builder.loose[info["n_loose"], 0], builder.loose[info["n_loose"], 1] = term, first
        info["n_loose"] += 1
    # Keeping a strong term charges for what the bound took for free; dropping it is soon refuted.
    if n_own < count and (info["sharer"] < 0 or source.gains[term] > source.gains[info["sharer"]]):
        info["sharer"] = term
    return first + count


@kernel
def split_rows(rows: Floats, source: Source, count: int, n_affected: int) -> int:
    """Orthogonalise the first rows, and more rows against those.

    Returns how many of the first are not huge. They end up last, and of unit norm.
    """
    width, n_own = source.facts[0]["width"], 0
    for i in range(count):
        row = rows[i]
        square = dot(row, row, width)
        for other in range(i + 1, count if n_own == 0 else 0):
            rival = dot(rows[other], rows[other], width)
            if rival > max(2.0 * square, MAX_INFLATION) or square <= MAX_INFLATION < rival:
                square = rival
                for j in range(width):
                    row[j], rows[other, j] = rows[other, j], row[j]
        if n_own > 0 or square <= MAX_INFLATION:
            for j in range(width):
                row[j] = 0.0 if source.vectors[TOLERANCE, j] > 0.0 else row[j]
            set_scaled(row, 1.0 / sqrt(dot(row, row, width)), row, width)
            n_own, square = n_own + 1, 1.0
        for other in range(i + 1, n_affected):
            add_scaled(rows[other], -dot(rows[other], row, width) / square, row, 0, width)
    return n_own


@kernel
def add_unit(quad: Quadratic, own: Floats, rows: Floats, count: int, width: int, term: int) -> None:
    """As for a pair, which shares, and is priced for its own directions alone."""
    info = quad.info[0]
    unit = quad.units[info["n_units"]]
    unit["term"], unit["partner"], unit["priced"], unit["shares"] = term, -1, count, True
    unit["first"], unit["stop"] = info["width"], info["width"] + count
    for i in range(count):
        set_scaled(own[info["width"] + i], 1.0, rows[i], width)
    info["width"] += count
    info["n_units"] += 1


@kernel
def pair_loose_terms(quad: Quadratic, builder: Builder, source: Source, own: Floats) -> None:
    """Give each loose term the partner that would cost most to drop along with it."""
    info, loose, width = quad.info[0], builder.loose, source.facts[0]["width"]
    n_terms = info["n_loose"]
    for a in range(n_terms):
        best, highest = -1, 0.0
        for b in range(a + 1, n_terms if loose[a, 0] >= 0 else 0):
            n_own, end = split_pair(builder, source, a, b)
            cost = 0.0
            for row in range(end - n_own, end):
                cost += abs(dot(builder.rows[row], source.vectors[RESPONSE], width))
            if cost > highest:
                best, highest = b, cost
        if best >= 0:
            n_own, end = split_pair(builder, source, a, best)
            add_unit(quad, own, builder.rows[end - n_own :], n_own, width, loose[a, 0])
            quad.units[info["n_units"] - 1]["partner"], loose[best, 0] = loose[best, 0], -1
            info["n_loose"] -= 1


@kernel
def split_pair(builder: Builder, source: Source, a: int, b: int) -> tuple[int, int]:
    """How many directions two loose terms own together, and where in `rows` those end."""
    loose, duals, width = builder.loose, builder.rows, source.facts[0]["width"]
    end = width
    left, right = duals[loose[a, 1]], duals[loose[b, 1]]
    product = dot(left, right, width) if loose[b, 0] >= 0 else 0.0
    if not product * product > PARALLEL * dot(left, left, width) * dot(right, right, width):
        return 0, end
    for side in range(2):
        term, first = loose[b if side else a, 0], loose[b if side else a, 1]
        for i in range(builder.starts[term + 1] - builder.starts[term]):
            set_scaled(duals[end], 1.0, duals[first + i], width)
            end += 1
    return split_rows(duals[width:], source, end - width, end - width), end


@kernel
def fill_matrices(quad: Quadratic, own: Floats, response: Floats, length: int) -> float:
    info, gram, vectors = quad.info[0], quad.gram, quad.vectors
    width, inflation = info["width"], 0.0
    for i in range(info["n_units"]):
        info["priced"] += quad.units[i]["priced"]
    for i in range(width):
        clear(gram[i])
        clear(quad.inverse[i])
        for j in range(i + 1):
            product = dot(own[i], own[j], length)
            quad.inverse[i, j] = quad.inverse[j, i] = gram[i, j] = gram[j, i] = product
        vectors[BETA, i], vectors[THETA, i] = dot(own[i], response, length), 0.0
        quad.indices[DIRECTION, i] = quad.indices[PLACE, i] = i
    for j in range(width):  # Gauss-Jordan
        row, pivot = gram[j], gram[j, j]
        row[j] = 1.0
        set_scaled(row, 1.0 / pivot, row, width)
        for i in range(width):
            if i != j:
                factor, gram[i, j] = gram[i, j], 0.0
                add_scaled(gram[i], -factor, row, 0, width)
    for i in range(width):
        vectors[DUAL, i] = dot(gram[i], vectors[BETA], width)
        inflation += abs(gram[i, i])
    return inflation
