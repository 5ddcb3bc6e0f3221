"""Small grouped data sets, each built to trouble a fit or a bound in its own way."""

import numpy as np
import pandas as pd
from scipy.special import expit

KINDS = (
    *("plain", "no_variance", "singletons", "two_slopes", "two_sizes", "trap", "rare_level"),
    *("separation", "nested", "crossed", "crossed_slopes"),
)


def make(kind, family, seed, n_terms=4):
    """X, y and the names of the groupings."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    sizes = rng.integers(2, 8, rng.integers(6, 12))
    if kind == "singletons":
        sizes = np.append(np.ones(18, dtype=int), rng.integers(3, 6, 5))
    if kind == "two_sizes":
        sizes = np.append(rng.integers(14, 24, 3), rng.integers(1, 3, rng.integers(2, 6)))
    group, n = np.repeat(np.arange(len(sizes)), sizes), sizes.sum()
    X = pd.DataFrame(rng.normal(size=(n, n_terms))).add_prefix("x")
    X += rng.normal(size=(len(sizes), n_terms))[group] * rng.choice([0, 1.0], n_terms)
    eta = X.to_numpy() @ rng.choice([0, 0.25, -0.4], n_terms)
    effects = rng.normal(size=len(sizes)) * rng.choice([0.3, 0.7, 1.2])
    X["g"] = group
    if kind == "no_variance":
        effects[:] = 0
    elif kind.endswith("slopes"):  # x0's slope between the groups is not that within them
        between, within = rng.normal(size=len(sizes)), rng.normal(size=n) * rng.uniform(0.1, 0.3)
        X["x0"], eta = between[group] + within, eta / 2 + rng.uniform(3, 8) * within
        effects = -rng.uniform(0, 1) * between
    elif kind == "two_sizes":  # the large groups agree, and the small ones do not
        effects, eta = np.where(sizes > 2, 0, rng.normal(size=len(sizes)) * 2.5), eta / 2
    elif kind == "trap":  # x0 and x1 help only together
        difference = rng.normal(size=n)
        X["x1"], eta = X["x0"] + 0.05 * difference, eta + 0.8 * difference
    elif kind == "rare_level":
        X["x0"] = rng.permutation(np.append(["r", "s", "s"], rng.choice(["a", "b"], n - 3)))
    elif kind == "separation":
        X["x0"] = (np.arange(n) % 6 == 0).astype(float)
        eta = eta - 30 * X["x0"].to_numpy() * (family not in ("gaussian", "lognormal"))
    if kind in ("nested", "crossed", "crossed_slopes"):
        X["h"] = group // 3 if kind == "nested" else rng.permutation(np.arange(n) % 4)
        eta = eta + rng.choice([0, 0.8]) * rng.normal(size=4)[X["h"]]
    y = response(family, (eta + effects[group]).clip(max=5), rng)
    return X, y, [name for name in "gh" if name in X]


def response(family, eta, rng):
    if family == "binomial":
        return rng.binomial(1, expit(1.5 * eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta + 0.5))
    if family == "negative_binomial":
        return rng.poisson(np.exp(eta + 0.5) * rng.gamma(3, 1 / 3, len(eta)))
    y = eta + 0.7 * rng.normal(size=len(eta))
    return np.exp(y) if family == "lognormal" else y
