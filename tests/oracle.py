"""Brute force over every subset, from the definitions. It shares no code with the package.

A subset is a number whose bit t says whether it holds term t.
"""

from dataclasses import dataclass, field
from math import comb, log
from typing import NamedTuple

import numpy as np
from likelihood_oracle import deviances

NEGLIGIBLE = 1e-9  # a residual norm, as a share of the column's own
EXACT = 1.1e-18  # a residual sum of squares, as a share of the total
NORMAL = {"gaussian": np.asarray, "lognormal": np.log}


@dataclass
class Question:
    """Terms are blocks of columns, and go by their position."""

    blocks: list
    y: np.ndarray
    family: str = "gaussian"
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    weight_type: str = "frequency"
    intercept: bool = True
    criterion: str | float = "aic"
    always_include: list = field(default_factory=list)
    requires: dict = field(default_factory=dict)
    exclusive: list = field(default_factory=list)
    min_features: int = 0
    max_features: int | None = None
    n_models: int | str = 10
    max_delta: float | None = None
    per_size: bool = False
    parsimony_margin: float = 0.0


class Answer(NamedTuple):
    ranked: list  # subsets, best first
    selected: int | None
    scores: np.ndarray  # by subset; infinite for one that is no candidate
    k: np.ndarray
    is_exact: np.ndarray  # an exact fit has a stand-in score, which orders it by its penalty


def solve(question):
    q = question
    weights = np.ones(len(q.y)) if q.weights is None else np.asarray(q.weights, dtype=float)
    if q.weight_type == "sampling":
        weights = weights * weights.sum() / (weights @ weights)
    offset, is_normal = np.zeros(len(q.y)) if q.offset is None else q.offset, q.family in NORMAL
    target = NORMAL[q.family](q.y) - offset if is_normal else np.arange(len(q.y))
    blocks, y = _weighted_and_centred(q, target, weights)
    blocks = [_own_columns(blocks, term, q.requires) for term in range(len(blocks))]
    rss, ranks = fit_every_subset(blocks, y)
    repeats = 1.0 * (weights > 0) if q.weight_type == "precision" else weights
    n = repeats @ q.y["event"] if q.family == "cox" else repeats.sum()
    is_candidate = _is_allowed(q) & _has_no_redundant_term(ranks) & (n > ranks + q.intercept)
    is_candidate = _first_forms(is_candidate, ranks)
    is_exact = is_normal & (rss <= EXACT * (y @ y))
    if is_normal:
        deviance = n * (np.log(2 * np.pi * np.maximum(rss, EXACT * (y @ y)) / n) + 1)
        deviance += 2 * repeats @ np.log(q.y) if q.family == "lognormal" else 0.0
        deviance -= np.log(weights[weights > 0]).sum() if q.weight_type == "precision" else 0.0
        k = ranks + q.intercept + 1
    else:
        deviance, k = _maximise_each(q, blocks, weights, offset, is_candidate, ranks)
    scores = np.where(is_candidate, deviance + _penalty(q, k, n, ranks), np.inf)
    return Answer(*_choose(q, scores, k, tie=1e-8 + 1e-12 * n), scores, k, is_exact)


def _maximise_each(q, blocks, weights, offset, is_candidate, ranks):
    """On an orthonormal basis of each candidate's columns."""
    rows, has_ones = weights > 0, q.intercept and q.family not in ("cox", "ordinal")
    matrix, roots = np.hstack(blocks), np.sqrt(weights[rows] / weights.sum())
    matrix = matrix / np.linalg.norm(matrix, axis=0).clip(1e-300)
    holds = _holds(len(blocks)).repeat([block.shape[1] for block in blocks], axis=0).T
    deviance, k = np.full(len(ranks), np.inf), ranks + has_ones
    for rank in np.unique(ranks[is_candidate]):
        subsets = np.flatnonzero(is_candidate & (ranks == rank))
        bases = np.linalg.svd(matrix * holds[subsets, None], full_matrices=False)[0][:, :, :rank]
        bases = np.pad(
            bases / roots[:, None], [(0, 0), (0, 0), (int(has_ones), 0)], constant_values=1
        )
        data = q.y[rows], weights[rows], q.weight_type == "precision", offset[rows]
        deviance[subsets], more = deviances(q.family, bases, *data)
        k[subsets] += more
    return deviance, k


def _first_forms(is_candidate, ranks):
    """Of the candidates that span the same terms, the one that holds the earliest."""
    subsets, bits = np.flatnonzero(is_candidate), 1 << np.arange(len(ranks).bit_length() - 1)
    subsets = subsets[np.lexsort((subsets & bits[::-1, None]) == 0)]
    spans = bits @ (ranks[subsets | bits[:, None]] == ranks[subsets])
    return np.isin(np.arange(len(ranks)), subsets[np.unique(spans, return_index=True)[1]])


def fit_every_subset(blocks, y):
    """Residual sums of squares and ranks. Each term doubles the list: without it, then with it."""
    matrix = np.column_stack([*blocks, y])
    norms = np.linalg.norm(matrix, axis=0)
    left, ranks = np.linalg.qr(matrix, mode="r").T[None], np.zeros(1, dtype=int)
    for block in blocks:
        without, ranks_without = left[:, block.shape[1] :], ranks
        for _ in range(block.shape[1]):
            length = np.linalg.norm(left[:, 0], axis=1)
            is_new = length > NEGLIGIBLE * norms[-left.shape[1]]
            unit = left[:, :1] / np.where(is_new, length, np.inf)[:, None, None]
            left = left[:, 1:] - (left[:, 1:] @ unit.swapaxes(1, 2)) * unit
            ranks = ranks + is_new
        left, ranks = np.concatenate([without, left]), np.concatenate([ranks_without, ranks])
    return (left[:, 0] ** 2).sum(axis=1), ranks


def _weighted_and_centred(q, target, weights):
    matrix, weights = np.column_stack([*q.blocks, target])[weights > 0], weights[weights > 0]
    if q.intercept:
        varies = np.ptp(matrix, axis=0) > 1e-14 * np.abs(matrix[0])  # by more than rounding
        matrix = (matrix - weights @ matrix / weights.sum()) * varies
    ends = np.cumsum([block.shape[1] for block in q.blocks])
    *blocks, y = np.split(matrix * np.sqrt(weights)[:, None], ends, axis=1)
    return blocks, y[:, 0]


def _own_columns(blocks, term, requires):
    """A column that a term shares with those it needs, as for an empty cell, counts as theirs."""
    block = blocks[term]
    if block.shape[1] == 1 or term not in requires:
        return block
    needed = [blocks[other] for other in requires[term] if other != term]
    ranks = [_rank(np.hstack([*needed, block[:, :j]])) for j in range(block.shape[1] + 1)]
    return block[:, np.diff(ranks) > 0]


def _rank(matrix):
    unit = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    return np.linalg.matrix_rank(unit, tol=NEGLIGIBLE) if unit.size else 0


def _holds(n_terms):
    return (np.arange(2**n_terms) >> np.arange(n_terms)[:, None]) & 1 == 1


def _is_allowed(q):
    holds = _holds(len(q.blocks))
    sizes = holds.sum(axis=0)
    allowed = (sizes >= q.min_features) & holds[q.always_include].all(axis=0)
    if q.max_features is not None:
        allowed &= sizes <= q.max_features
    for term, needed in q.requires.items():
        allowed &= ~holds[term] | holds[needed].all(axis=0)
    for terms in q.exclusive:
        allowed &= holds[terms].sum(axis=0) <= 1
    return allowed


def _has_no_redundant_term(ranks):
    subsets = np.arange(len(ranks))
    without = subsets & ~(1 << np.arange(len(ranks).bit_length() - 1)[:, None])
    return ((without == subsets) | (ranks[without] < ranks)).all(axis=0)


def _penalty(q, k, n, ranks):
    if q.criterion == "aic":
        return 2 * k
    if q.criterion == "aicc":
        with np.errstate(divide="ignore"):
            return np.where(n - k - 1 > 0, 2 * k * n / (n - k - 1), np.inf)
    if q.criterion == "bic":
        return k * log(n)
    if q.criterion == "ebic":
        optional = sum(b.shape[1] for t, b in enumerate(q.blocks) if t not in q.always_include)
        chosen = ranks - ranks[sum(1 << term for term in q.always_include)]
        ways = np.array([log(comb(optional, count)) for count in range(optional + 1)])
        return k * log(n) + 2 * ways[np.maximum(chosen, 0)]
    return q.criterion * k


def _choose(q, scores, k, tie):
    order = np.argsort(scores)[: np.isfinite(scores).sum()]
    if len(order) == 0:
        return [], None
    best = scores[order[0]]
    tied = np.cumsum(np.diff(scores[order], prepend=best) > tie)
    holds = _holds(len(q.blocks))
    order = order[np.lexsort([*~holds[::-1, order], k[order], tied])]
    near = order[scores[order] <= best + q.parsimony_margin + tie]
    selected = near[k[near].argmin()] if q.parsimony_margin else order[0]
    if q.max_delta is not None:
        order = order[scores[order] <= best + q.max_delta + tie]
    groups = holds[:, order].sum(axis=0) * q.per_size
    count = None if q.n_models == "all" else q.n_models
    places = np.concatenate([np.flatnonzero(groups == g)[:count] for g in np.unique(groups)])
    return order[np.sort(places)].tolist(), int(selected)
