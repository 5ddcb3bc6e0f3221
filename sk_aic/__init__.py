"""Exact best-subset selection by AIC, with Akaike weights and model averaging."""

from sk_aic._report.plots import (
    CoefficientDisplay,
    ImportanceDisplay,
    ScoreBySizeDisplay,
    TopModelsDisplay,
)
from sk_aic._selector import AICSubsetSelector

__all__ = [
    "AICSubsetSelector",
    "CoefficientDisplay",
    "ImportanceDisplay",
    "ScoreBySizeDisplay",
    "TopModelsDisplay",
]
