"""Random problems for every family, and brute force on them through statsmodels."""

import warnings
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from scipy import optimize, special, stats

KINDS = ("easy", "strong", "rare", "separated")


class Case(NamedTuple):
    family: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    weight_type: str = "frequency"
    offset: np.ndarray | None = None
    intercept: bool = True


def draw(family, kind, seed, n_rows=80, n_columns=5, weight_type=None, offset=False):
    """`family` may also be "proportions". Rare and separated data are skewed for a density."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + 0.7 * rng.standard_normal((n_rows, 1))
    X[:, 1] = X[:, 1] > 0.5
    X[:, 2] = np.exp(X[:, 2] / 2)
    slopes = rng.standard_normal((n_columns, 2)) * rng.choice([0.1, 1.0], (n_columns, 1))
    eta = (X - X.mean(axis=0)) @ slopes
    has_classes = family in ("binomial", "proportions", "multinomial")
    strength = {"easy": 0.5, "strong": 2.0, "rare": 0.8, "separated": 6.0 if has_classes else 1.0}
    eta *= strength[kind] / eta.std(axis=0)
    eta -= 2.5 * (kind == "rare")
    if kind == "separated" and not has_classes:
        eta -= 5 * X[:, [1]]
    shift = rng.uniform(-1, 1, n_rows) if offset else None
    eta += shift[:, None] if offset else 0.0
    weights = None if weight_type is None else rng.integers(1, 4, n_rows).astype(float)
    if family == "proportions":
        trials = rng.integers(2, 9, n_rows).astype(float)
        y = rng.binomial(trials.astype(int), special.expit(eta[:, 0])) / trials
        return Case("binomial", X, y, trials, "precision", shift)
    y = _response(rng, family, eta, shape=0.4 if kind == "rare" else 2.0)
    return Case(family, X, y, weights, weight_type or "frequency", shift)


def _response(rng, family, eta, shape):
    if family in ("binomial", "multinomial"):
        logits = np.column_stack([np.zeros(len(eta)), eta])[:, : 2 if family == "binomial" else 3]
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        y[logits.argmax(axis=0)] = np.arange(logits.shape[1])  # every class occurs
        return y
    mean = np.exp(eta[:, 0])
    if family == "lognormal":
        return mean * rng.lognormal(0, 1 / shape, len(mean))
    if family != "poisson":
        mean = mean * rng.gamma(shape, 1 / shape, len(mean))
    return mean if family == "gamma" else rng.poisson(mean) + (mean == mean.max())


def brute_force(case, criterion="aic"):
    """The score of every subset, as a dict from tuples of column numbers."""
    columns = range(case.X.shape[1])
    repeats = case.weights is not None and case.weight_type == "frequency"
    n = case.weights.sum() if repeats else len(case.y)
    c_hat = overdispersion(case, n) if criterion == "qaic" else 1.0
    scores = {}
    for size in range(len(columns) + 1):
        for subset in combinations(columns, size):
            log_likelihood, k = maximum(case, subset)
            k += criterion == "qaic"
            penalty = {"bic": np.log(n) * k, "aicc": 2 * k * n / (n - k - 1)}.get(criterion, 2 * k)
            scores[subset] = penalty - 2 * log_likelihood / c_hat
    return scores


def overdispersion(case, n):
    design, y, weights, offset = _arrays(case, range(case.X.shape[1]))
    pearson = _glm(case.family, design, y, weights, offset).pearson_chi2
    return max(1.0, pearson / (n - design.shape[1]))


def maximum(case, subset):
    """The maximised log-likelihood, and the number of parameters."""
    design, y, weights, offset = _arrays(case, subset)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # statsmodels reports separation
        log_likelihood = _LOG_LIKELIHOODS[case.family](design, y, weights, offset)
    if case.family == "multinomial":
        return log_likelihood, 2 * design.shape[1]
    return log_likelihood, design.shape[1] + (case.family not in ("binomial", "poisson"))


def _arrays(case, subset):
    """Frequencies become repeated rows, so the weights that remain are precisions."""
    rows, weights = np.arange(len(case.y)), case.weights
    if weights is not None and case.weight_type == "frequency":
        rows, weights = rows.repeat(weights.astype(int)), None
    ones = np.ones(len(rows))
    design = np.column_stack([ones, case.X[rows][:, list(subset)]])[:, int(not case.intercept) :]
    offset = 0 * ones if case.offset is None else case.offset[rows]
    return design, case.y[rows], ones if weights is None else weights, offset


def _glm(family, design, y, weights, offset):
    family = {
        "binomial": sm.families.Binomial(),
        "poisson": sm.families.Poisson(),
    }[family]
    design = design if design.size else np.zeros((len(y), 1))  # statsmodels needs a column
    return sm.GLM(y, design, family, offset=offset, var_weights=weights).fit(tol=1e-9)


def _binomial(design, y, weights, offset):
    mean = _glm("binomial", design, y, weights, offset).mu
    return stats.binom.logpmf((y * weights).round(), weights, mean).sum()


def _poisson(design, y, weights, offset):
    return weights @ stats.poisson.logpmf(y, _glm("poisson", design, y, weights, offset).mu)


def _climb(objective, slope, start, bounds=None):
    """Quasi-Newton steps, for the models on which statsmodels' own steps overshoot."""
    options = {"ftol": 1e-15, "gtol": 1e-8, "maxcor": 30}
    return optimize.minimize(
        lambda x: -np.nan_to_num(objective(x), nan=-1e10),
        start,
        jac=lambda x: -slope(x),
        bounds=bounds,
        options=options,
        method="L-BFGS-B",
    )


def _multinomial(design, y, weights, offset):
    rows = np.arange(len(y)).repeat(weights.astype(int))
    model = sm.MNLogit(y[rows], design[rows])
    objective = partial(_multinomial_log_likelihood, design[rows], y[rows])
    return -_climb(objective, model.score, np.zeros(2 * design.shape[1])).fun


def _multinomial_log_likelihood(design, y, coef):
    logits = np.column_stack([np.zeros(len(y)), design @ coef.reshape(2, -1).T])
    return special.log_softmax(logits, axis=1)[np.arange(len(y)), y].sum()


def _negative_binomial(design, y, weights, offset):
    rows = np.arange(len(y)).repeat(weights.astype(int))
    model = sm.NegativeBinomial(y[rows], design[rows], offset=offset[rows])
    model._transparams = False  # its last parameter is then 1 / θ itself
    start = np.append(sm.OLS(np.log(y + 0.5) - offset, design).fit().params, 1.0)
    bounds = [(None, None)] * design.shape[1] + [(1e-4, 1e3)]
    finite = -_climb(model.loglike, model.score, start, bounds).fun
    return max(finite, _poisson(design, y, weights, offset))


def _gamma(design, y, weights, offset):
    family = sm.families.Gamma(sm.families.links.Log())
    model = sm.GLM(y, design, family, offset=offset, var_weights=weights)
    start = sm.OLS(np.log(y) - offset, design).fit().params
    best = _climb(
        lambda x: -weights @ (y / model.predict(x) + design @ x),
        partial(model.score, scale=1.0),
        start,
    )
    mean = model.predict(best.x)

    def loss(log_shape):
        shapes = np.exp(log_shape) * weights
        return -stats.gamma.logpdf(y, shapes, scale=mean / shapes).sum()

    return -optimize.minimize_scalar(loss, bracket=(-1, 1), tol=1e-6).fun


def _lognormal(design, y, weights, offset):
    return sm.WLS(np.log(y) - offset, design, weights).fit().llf - np.log(y).sum()


_LOG_LIKELIHOODS = {
    "binomial": _binomial,
    "multinomial": _multinomial,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "gamma": _gamma,
    "lognormal": _lognormal,
}
