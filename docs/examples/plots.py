"""Draw four of the displays for the diabetes data.

Usage: python docs/examples/plots.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

from sk_aic import (
    AICSubsetSelector,
    CoefficientDisplay,
    ImportanceDisplay,
    ScoreBySizeDisplay,
    TopModelsDisplay,
)


def plot():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    selector = AICSubsetSelector(n_models="all").fit(X, y)
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    TopModelsDisplay.from_estimator(selector, n_models=8, ax=axes[0, 0])
    ImportanceDisplay.from_estimator(selector, ax=axes[0, 1])
    ScoreBySizeDisplay.from_estimator(selector, ax=axes[1, 0])
    CoefficientDisplay.from_estimator(selector, ax=axes[1, 1])
    return figure


if __name__ == "__main__":
    plot().savefig(sys.argv[1] if len(sys.argv) > 1 else "plots.png", dpi=100)
