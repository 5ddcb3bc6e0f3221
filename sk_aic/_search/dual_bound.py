"""A proved additive bound on the loss of a GLM, for the price of one Hessian and no fit.

Take any coefficients β₀ with gradient g, and the Hessian A with row i's weight divided by any
κᵢ. For a vector u that is zero outside the dropped columns D, moving the fitted means along
`X A⁻¹ (g − u)` keeps them dual feasible for the model without D, so

    loss(without D) ≥ loss(β₀) + 2 uᵀβ₀ − 2 Σᵢ KL(moved meanᵢ ‖ fitted meanᵢ).

Fixing u_j for each column confines every row's move to an interval, whichever D is. If no cell
of row i loses more than a share f ≤ 1 of its mass there, its divergence is at most c(f) times
the quadratic one, where c(f) = 1 + f/3 + f²/6 + f³/2. With `s = max c(fᵢ) / κᵢ`,

    loss(without D) ≥ loss(β₀) + 2 uᵀβ₀ − s (g − u)ᵀ A⁻¹ (g − u),

and the least-squares relaxation makes the last term additive. β₀ and κ affect only its strength.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sk_aic._compiled.machine import padded_zeros
from sk_aic._families.likelihoods import Likelihood
from sk_aic._linalg.batches import OwnColumns, hessians
from sk_aic._search.bounds import frame as frames
from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.kernels.dual import relax_frame
from sk_aic._types import Floats, Ints

LONGEST_MOVE = 1.5  # of u, as a multiple of the move at which a term just pays its price
_MAX_INFLATION = 1e7


class Centre(NamedTuple):
    """Where a bound is taken, over a node's kept columns and then its open ones."""

    coef: Floats  # linear predictors × columns
    kappa: Floats


class Choice(NamedTuple):
    """What is open at a node. Its terms are numbered from zero."""

    starts: Ints  # per term, its first coefficient among the open ones
    urgency: Floats
    price: float
    counts: tuple[int, int]  # the fewest and the most coefficients that may be dropped


class Bound(NamedTuple):
    loss: float  # −inf if nothing could be proved
    costs: Floats  # per term; dropping a set adds at least their sum to `loss`
    branch: int
    better: Centre
    is_settled: bool  # whether the better centre would change little


class Relaxed(NamedTuple):
    diagonal: Floats  # h
    dual: Floats  # w
    price: float
    branch: int


def dual_bound(
    likelihood: Likelihood, X: Floats, offset: Floats | None, centre: Centre, choice: Choice
) -> Bound | None:
    """`X` has a row per column. None if the Hessian is too close to singular to be trusted."""
    eta = centre.coef @ X + (0.0 if offset is None else offset)
    point = likelihood.evaluate(eta[None], np.zeros(1))
    inverse = _inverse_hessian(X, point.curvature / centre.kappa, len(eta))
    if inverse is None or not np.isfinite(point.loss[0]):
        return None
    start, gradient = centre.coef.T.ravel(), (X @ point.residual[0].T).ravel()
    step, free = inverse @ gradient, slice(len(start) - choice.starts[-1], None)
    beta = (start + step)[free]
    relaxed = _relax(inverse[free, free], beta, choice)
    slack = relaxed.diagonal * relaxed.dual - inverse[free, free] @ relaxed.dual  # Pw
    u = _moves(beta + slack, relaxed, choice.starts)

    by_term = np.add.reduceat(inverse[:, free] * u, choice.starts[:-1], axis=1)
    reach = _reach(likelihood.shrinkage(eta), X, step, -by_term)
    share = np.maximum(reach, 0.0) / centre.kappa
    s = ((1 + share * (1 / 3 + share * (1 / 6 + share / 2))) / centre.kappa).max()
    costs = s * u * (2 * (beta + slack) - relaxed.diagonal * u) - 2 * (s - 1) * u * start[free]
    spent = s * (gradient @ step + relaxed.dual @ slack)
    margin = 1e-7 * (abs(spent) + np.abs(costs).sum()) + 10 * likelihood.rounding(point.loss[0])
    is_proved = share.max() <= 1 and np.isfinite(margin)

    towards = step - inverse[:, free] @ relaxed.dual  # the relaxation's own solution
    distance = towards @ gradient - towards[free] @ relaxed.dual
    coef = centre.coef + towards.reshape(len(X), -1).T / centre.kappa.mean()
    return Bound(
        point.loss[0] - spent - margin if is_proved else -np.inf,
        np.add.reduceat(costs, choice.starts[:-1]),
        relaxed.branch,
        Centre(coef, _kappa_for(1.1 * reach)),
        is_proved and s < 1.05 and distance < 2 * relaxed.price,
    )


def _inverse_hessian(X: Floats, curvature: Floats, n_predictors: int) -> Floats | None:
    """In the order column, then linear predictor, so that a term's coefficients are adjacent."""
    hessian = hessians(OwnColumns(X[None]), np.arange(1), curvature, n_predictors)[0]
    if n_predictors > 1:
        order = np.arange(len(hessian)).reshape(n_predictors, -1).T.ravel()
        hessian = hessian[order][:, order]
    triangle, failed = lapack.dpotrf(hessian)
    if failed:
        return None
    root, _ = lapack.dtrtri(triangle)
    inverse = root @ root.T
    return inverse if inverse.trace() * hessian.diagonal().max() < _MAX_INFLATION else None


def _relax(inverse: Floats, beta: Floats, choice: Choice) -> Relaxed:
    width, n_terms = len(beta), len(choice.urgency)
    frame = frames.frame_at(frames.allocate_frames(1, width, width), 0)
    gram = np.linalg.inv(inverse)
    frame.inverse[:, :width], frame.gram[:, :width] = inverse, gram
    frame.vectors[frames.BETA, :width], frame.vectors[frames.DUAL, :width] = beta, gram @ beta
    frame.indices[:] = np.arange(width)
    info = frame.info[0]
    info["width"], info["n_terms"], info["price"] = width, n_terms, choice.price
    scratch, ledger = padded_zeros(width + 1, width), allocate_ledger(width)
    branch = relax_frame(frame, choice.starts, ledger, scratch, choice.urgency, *choice.counts)
    diagonal, dual = frame.vectors[[frames.DIAGONAL, frames.DUAL], :width]
    return Relaxed(diagonal, dual, float(info["price"]), branch)


def _moves(targets: Floats, relaxed: Relaxed, starts: Ints) -> Floats:
    """The best u, shortened for strong terms: they would widen every row's interval."""
    u, widths = targets / relaxed.diagonal, np.diff(starts)
    strength = np.add.reduceat(u * targets, starts[:-1]) / (relaxed.price * widths)
    return u / np.repeat(np.maximum(np.sqrt(strength) / LONGEST_MOVE, 1.0), widths)


def _reach(shrinkage: Floats, X: Floats, fixed: Floats, optional: Floats) -> Floats:
    """Per row, the most that any cell shrinks under `fixed` plus any set of `optional` moves."""
    n_predictors = shrinkage.shape[1]
    middle = (fixed + optional.sum(axis=1) / 2).reshape(len(X), -1).T @ X
    moves = optional.reshape(len(X), -1).T @ X
    if n_predictors == 1:
        spread = np.abs(shrinkage[:, 0]) * np.abs(moves, out=moves).sum(axis=0)
    else:
        moves = moves.reshape(n_predictors, -1, X.shape[1])
        spread = np.array(
            [np.abs(np.einsum("qn,qtn->tn", cell, moves)).sum(0) for cell in shrinkage]
        )
    return ((shrinkage * middle).sum(axis=1) + spread / 2).max(axis=0)


def _kappa_for(reach: Floats) -> Floats:
    """About the least κ with `c(reach / κ) ≤ κ`."""
    reach = np.maximum(reach, 0.0)
    return np.where(reach < 2, 1 + reach / 3 + reach**2 / 12, reach)
