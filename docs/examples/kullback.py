"""How well AIC and AICc estimate the expected Kullback discrepancy, by simulation.

Usage: python docs/examples/kullback.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from sk_aic import AICSubsetSelector

TRUE_COEF = np.array([1.0, 1.0])  # of the first columns; the noise has variance 1
N_COLUMNS = 9


def discrepancy(predicted, variance, true_mean):
    """The mean of −2 log L over new responses at the same rows, under the fitted model."""
    squared_error = len(true_mean) + np.sum((predicted - true_mean) ** 2)
    return len(true_mean) * np.log(2 * np.pi * variance) + squared_error / variance


def simulate(n_rows, n_terms, n_repeats, seed=0):
    """The discrepancy, AIC and AICc of the model with the first `n_terms` columns, per repeat."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, N_COLUMNS))[:, :n_terms]
    true_mean = X[:, : len(TRUE_COEF)] @ TRUE_COEF
    model = AICSubsetSelector(criterion="aicc", min_features=n_terms, compute_weights=False)
    rows = []
    for _ in range(n_repeats):
        model.fit(X, true_mean + rng.normal(size=n_rows))
        truth = discrepancy(model.predict(X), model.variance_, true_mean)
        rows.append((truth, model.aic_, model.criterion_value_))
    return np.array(rows).T


def plot(n_repeats=2000):
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    sizes = np.arange(len(TRUE_COEF), N_COLUMNS + 1)
    for ax, n_rows in zip(axes, (22, 200), strict=True):
        means = np.array([simulate(n_rows, size, n_repeats).mean(axis=1) for size in sizes])
        styles = {"expected discrepancy": "k-", "mean AIC": "o--", "mean AICc": "s--"}
        for values, (label, style) in zip(means.T, styles.items(), strict=True):
            ax.plot(sizes + 2, values, style, label=label, markersize=4)
        ax.set(title=f"n = {n_rows}", xlabel="Parameters, k")
    axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    plot().savefig(sys.argv[1] if len(sys.argv) > 1 else "kullback.png", dpi=110)
