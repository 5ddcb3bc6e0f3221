"""The timing problems. Seed 1 is the one that the search was tuned on."""

from typing import NamedTuple

import numpy as np
from sklearn import datasets


class Recipe(NamedTuple):
    n_rows: int
    n_columns: int
    correlation: float | None  # between neighbours; None for five shared factors
    n_true: int
    signal_variance: float
    family: str = "gaussian"


SIMULATED = {
    "small_12": Recipe(200, 12, 0.5, 4, 2),
    "few_rows_50": Recipe(100, 50, 0.35, 5, 2),
    "noise_50": Recipe(500, 50, 0, 0, 0),
    "ar05_60": Recipe(500, 60, 0.5, 10, 2),
    "ar09_60": Recipe(500, 60, 0.9, 10, 2),
    "factors_50": Recipe(500, 50, None, 10, 3),
    "half_true_100": Recipe(1000, 100, 0, 50, 50),
    "half_true_140": Recipe(1000, 140, 0, 70, 70),
    "half_true_200": Recipe(1000, 200, 0, 100, 100),
    "ar05_120": Recipe(1000, 120, 0.5, 10, 2),
    "noise_160": Recipe(1000, 160, 0, 0, 0),
    "long_300": Recipe(10_000, 300, 0, 30, 3),
    "tall_40": Recipe(1_000_000, 40, 0.5, 10, 1),
    "logistic_15": Recipe(1000, 15, 0.5, 5, 2.25, "binomial"),
    "logistic_30": Recipe(1000, 30, 0.5, 8, 2.25, "binomial"),
    "logistic_40": Recipe(1000, 40, 0.5, 10, 2.25, "binomial"),
    "logistic_60": Recipe(2000, 60, 0.5, 15, 2.25, "binomial"),
    "logistic_tall_20": Recipe(100_000, 20, 0.5, 6, 2.25, "binomial"),
    "poisson_30": Recipe(1000, 30, 0.5, 8, 0.25, "poisson"),
    "poisson_40": Recipe(1000, 40, 0.5, 10, 0.25, "poisson"),
}

RESPONSES = {
    "gaussian": lambda rng, eta: eta + rng.standard_normal(len(eta)),
    "binomial": lambda rng, eta: rng.binomial(1, 1 / (1 + np.exp(-eta))),
    "poisson": lambda rng, eta: rng.poisson(np.exp(0.5 + eta)),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(0.5 + eta))),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "lognormal": lambda rng, eta: rng.lognormal(eta),
    "multinomial": lambda rng, eta: (
        np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(len(eta), 3))
    ).argmax(axis=1),
}


def load(name, seed=1):
    """Returns `X, y, family`. Real data ignores the seed."""
    if name in SIMULATED:
        return *simulate(SIMULATED[name], seed), SIMULATED[name].family
    source, width = name.split("_")
    loader = "load_breast_cancer" if source == "cancer" else f"load_{source}"
    X, y = getattr(datasets, loader)(return_X_y=True)
    X = _with_second_order_terms(X) if source == "diabetes" else X[:, np.ptp(X, axis=0) > 0]
    return np.ascontiguousarray(X[:, : int(width)]), y.astype(float), "gaussian"


def simulate(recipe, seed):
    rng = np.random.default_rng(seed)
    X, eta = _predictors(recipe, rng), np.zeros(recipe.n_rows)
    if recipe.n_true:
        eta = X[:, rng.choice(recipe.n_columns, recipe.n_true, replace=False)].sum(axis=1)
        eta = np.sqrt(recipe.signal_variance) * (eta / eta.std())
    return X, RESPONSES[recipe.family](rng, eta).astype(float)


def _predictors(recipe, rng):
    n_rows, n_columns, correlation = recipe[:3]
    if correlation is None:
        shared = rng.standard_normal((n_rows, 5)) @ rng.standard_normal((5, n_columns))
        return shared + rng.standard_normal(shared.shape) * rng.uniform(0.3, 1.5, n_columns)
    X = rng.standard_normal((n_rows, n_columns))
    for previous, column in zip(X.T[:-1], X.T[1:], strict=True):
        column *= np.sqrt(1 - correlation**2)
        column += correlation * previous
    return X


def _with_second_order_terms(X):
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    first, second = np.triu_indices(Z.shape[1], 1)
    squares = np.delete(Z, 1, axis=1) ** 2  # column 1, sex, has two values
    return np.hstack([Z, squares, Z[:, first] * Z[:, second]])
