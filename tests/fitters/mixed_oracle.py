"""Mixed models by dense matrices and a general optimiser, from many starts. Nothing of sk_aic."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, gammaln

_STARTS = (0.05, 1.0, 8.0)  # standard deviations


def table(X, y, family, groupings, **given):
    """The log-likelihood and k of every subset of the other columns, by its terms."""
    terms = [name for name in X if name not in groupings]
    subsets = (own for size in range(len(terms) + 1) for own in combinations(terms, size))
    return {own: fit(X, y, family, own, groupings, **given) for own in subsets}


def fit(X, y, family, terms, groupings, weights=None, offset=0.0):
    """`weights` are precisions or trials."""
    design, y = design_of(X, terms), np.asarray(y, dtype=float)
    blocks = [pd.get_dummies(X[name], dtype=float).to_numpy() for name in groupings]
    weights = np.ones(len(y)) if weights is None else weights
    k = design.shape[1] + len(blocks) + (family not in ("binomial", "poisson"))
    if family == "gaussian":
        return -_normal(design, y - offset, blocks, weights) / 2, k
    if family == "lognormal":
        return -_normal(design, np.log(y) - offset, blocks, weights) / 2 - np.log(y).sum(), k
    return -_laplace(design, y, family, blocks, weights, offset) / 2, k


def design_of(X, terms):
    columns = [pd.get_dummies(X[[name]], drop_first=True, dtype=float) for name in terms]
    return np.column_stack([np.ones(len(X)), *columns])


def normal_deviances(design, y, blocks, weights, ratios):
    """−2 log L for each row of `ratios`, the groupings' variances over the residual one."""
    V = np.diag(1 / weights) + np.tensordot(ratios, [Z @ Z.T for Z in blocks], 1)
    root, n = np.linalg.cholesky(V), len(y)
    white = np.linalg.solve(root, np.column_stack([design, y])[None])
    squares = np.linalg.qr(white, mode="r")[:, -1, -1] ** 2
    log_determinant = 2 * np.log(np.einsum("bii->bi", root)).sum(axis=1)
    return n * (1 + np.log(2 * np.pi * squares / n)) + log_determinant


def _normal(design, y, blocks, weights):
    """Polishes every local minimum of a grid."""

    def deviances(deviations):
        return normal_deviances(design, y, blocks, weights, deviations**2 / weights.mean())

    axis = np.geomspace(0.01, 300, 36 if len(blocks) == 1 else 9)
    grid = np.array(list(product(axis, repeat=len(blocks))))
    values = deviances(grid).reshape([len(axis)] * len(blocks))
    padded = np.pad(values, 1, constant_values=np.inf)
    sides = [np.roll(padded, way, along) for way in (-1, 1) for along in range(values.ndim)]
    is_lowest = (padded <= np.min(sides, axis=0))[(slice(1, -1),) * values.ndim]
    starts = grid[is_lowest.ravel()]
    return min(_polish(lambda x: deviances(np.sinh(x)), np.arcsinh(start)).fun for start in starts)


def _laplace(design, y, family, blocks, weights, offset):
    Z, owner = np.hstack(blocks), np.repeat(range(len(blocks)), [b.shape[1] for b in blocks])
    basis, count = np.linalg.qr(design)[0] * np.sqrt(len(y)), len(blocks)
    last = np.zeros(len(owner))

    def deviances(points):
        eta = points[:, : basis.shape[1]] @ basis.T + offset
        scales, log_theta = np.sinh(points[:, -count:])[:, owner], points[:, -count - 1, None]
        loads, u = Z * scales[:, None], np.tile(last, (len(points), 1))
        for _ in range(200):
            total = eta + (loads @ u[:, :, None])[:, :, 0]
            log_density, slope, curvature = _rows(family, y, weights, total, log_theta)
            M = np.eye(len(owner)) + loads.swapaxes(1, 2) @ (loads * curvature[:, :, None])
            step = np.linalg.solve(M, loads.swapaxes(1, 2) @ slope[:, :, None] - u[:, :, None])
            longest = np.abs(step[:, :, 0] * scales).max()
            if not longest > 1e-11:
                break
            u += step[:, :, 0] / max(longest, 1)
        last[:] = u[0] if longest < 1e-6 else 0.0
        values = -2 * log_density.sum(axis=1) + (u**2).sum(axis=1) + np.linalg.slogdet(M)[1]
        return values if longest < 1e-6 else np.full(len(points), np.inf)

    rough = 4 * y - 2 if family == "binomial" else np.log(y + 0.5)
    coef = [*basis.T @ (rough - offset) / len(y), *[1.0] * (family == "negative_binomial")]
    starts = product(_STARTS if count == 1 else _STARTS[:2], repeat=count)

    def climb(start):
        """The deviations are held at first, or every start would end at the same peak."""
        held = _polish(lambda x: deviances(np.hstack([x, [start] * len(x)])), np.array(coef), 0.3)
        return _polish(deviances, np.append(held.x, start)).fun

    return min(climb(np.arcsinh(start)) for start in starts)


def _rows(family, y, weights, eta, log_theta):
    """The log-density, its slope in eta, and minus its second derivative."""
    if family == "binomial":
        hits, misses, p = weights * y, weights * (1 - y), expit(eta)
        ways = gammaln(weights + 1) - gammaln(hits + 1) - gammaln(misses + 1)
        value = ways + hits * eta - weights * np.logaddexp(0, eta)
        return value, hits - weights * p, weights * p * expit(-eta)
    mean = np.exp(eta)
    if family == "poisson":
        return y * eta - mean - gammaln(y + 1), y - mean, mean
    theta = np.exp(log_theta.clip(-20, 30))
    rising = np.log1p(np.arange(y.max()) / theta).cumsum(axis=1)
    ways = np.pad(rising, [(0, 0), (1, 0)])[:, y.astype(int)] - gammaln(y + 1)
    value, rest = ways + y * eta - (y + theta) * np.log1p(mean / theta), theta / (theta + mean)
    return value, (y - mean) * rest, (y + theta) * rest * mean / (theta + mean)


def _polish(deviances, start, slope=1e-4):
    """BFGS on central differences, which `deviances` takes as one batch."""
    moves = 1e-5 * np.eye(len(start))

    def with_gradient(x):
        try:
            values = deviances(np.vstack([x, x + moves, x - moves]))
        except np.linalg.LinAlgError:
            values = np.array([np.inf])
        if not np.isfinite(values).all():
            return 1e12, np.zeros(len(x))
        return values[0], np.subtract(*values[1:].reshape(2, -1)) / 2e-5

    with np.errstate(all="ignore"):
        return minimize(with_gradient, start, jac=True, options={"gtol": slope})
