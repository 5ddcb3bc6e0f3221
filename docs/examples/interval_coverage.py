"""How often 95% intervals cover the true coefficients after a selection, by simulation.

Usage: python docs/examples/interval_coverage.py [--full]
Without --full it is a quick and rough run.
"""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz

from sk_aic import AICSubsetSelector, bootstrap_selection

N_ROWS = 100
TRUE_COEF = np.array([0.6, 0.0, 0.3, 0.0, 0.15, 0.0, 0.0, 0.0])  # the noise has variance 1
CORRELATION = toeplitz(0.5 ** np.arange(len(TRUE_COEF)))
NAMES = [f"x{j}" for j in range(len(TRUE_COEF))]


def covers(table):
    """Per column. An absent one has the interval from 0 to 0."""
    ends = pd.DataFrame(table).set_index("name").reindex(NAMES, fill_value=0.0)
    return ((ends["lower"] <= TRUE_COEF) & (ends["upper"] >= TRUE_COEF)).to_numpy()


def one_study(rng, n_resamples):
    X = rng.multivariate_normal(np.zeros(len(NAMES)), CORRELATION, N_ROWS, method="cholesky")
    y = X @ TRUE_COEF + rng.normal(size=N_ROWS)
    selector = AICSubsetSelector().fit(X, y)
    seed = rng.integers(2**31)
    resampled = bootstrap_selection(selector, X, y, n_resamples=n_resamples, random_state=seed)
    naive, bootstrap = covers(selector.coefficients()), covers(resampled.coefficients)
    outcomes = {
        "selected": selector.support_,
        "naive": naive,
        "averaged": covers(selector.coefficients("full")),
        "bootstrap": bootstrap,
        "naive, if selected": np.where(selector.support_, naive, np.nan),
        "bootstrap, if selected": np.where(selector.support_, bootstrap, np.nan),
    }
    return pd.DataFrame(outcomes, index=pd.Index(TRUE_COEF, name="true coefficient"))


def simulate(n_studies=100, n_resamples=200, seed=0):
    """The share of the studies, for each true coefficient."""
    rng = np.random.default_rng(seed)
    return pd.concat(one_study(rng, n_resamples) for _ in range(n_studies)).groupby(level=0).mean()


if __name__ == "__main__":
    shares = simulate(1000, 1000) if "--full" in sys.argv else simulate()
    print(shares.round(3).to_string())
