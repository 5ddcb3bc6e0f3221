"""A small table for each family, in which `a` and `group` matter and the other columns do not."""

import numpy as np
import pandas as pd
from scipy.special import expit

from sk_aic._families import FAMILIES

NEWTON = [name for name in FAMILIES if name not in ("gaussian", "lognormal")]
BEYOND_GLMS = NEWTON[NEWTON.index("cox") :]


def censored(events, times):
    return np.rec.fromarrays([events, times], names=["event", "time"]).view(np.ndarray)


def respond(family, eta, rng):
    n, mean = len(eta), np.exp(eta)
    if family == "cox":
        return censored(rng.random(n) < 0.8, np.ceil(20 * rng.exponential(1 / mean)))
    if family in ("binomial", "multinomial", "ordinal"):
        return np.digitize(eta + rng.logistic(size=n), [0] if family == "binomial" else [-0.5, 1])
    if family == "beta":
        return rng.beta(10 * expit(eta), 10 * expit(-eta)).clip(1e-9, 1 - 1e-9)
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2)
    if not family.endswith("poisson"):
        mean = mean * rng.gamma(3, 1 / 3, n)
    if family in ("gamma", "lognormal", "gaussian"):
        return mean
    return rng.poisson(3 * mean) * (rng.random(n) > 0.3 * family.startswith("zero"))


def table(family, n_rows=150, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    X["group"] = rng.choice(["u", "v", "w"], n_rows)
    return X, respond(family, (0.8 * X["a"] + 1.2 * (X["group"] == "v") - 0.3).to_numpy(), rng)
