"""Exact best-subset selection by AIC, with Akaike weights and model averaging."""

from sk_aic._bootstrap import bootstrap_selection
from sk_aic._displays.coefficients import CoefficientDisplay, EffectDisplay
from sk_aic._displays.models import (
    ImportanceDisplay,
    ScoreBySizeDisplay,
    StabilityDisplay,
    TopModelsDisplay,
)
from sk_aic._selector import AICSubsetSelector

__version__ = "0.2.0"

__all__ = [
    "AICSubsetSelector",
    "CoefficientDisplay",
    "EffectDisplay",
    "ImportanceDisplay",
    "ScoreBySizeDisplay",
    "StabilityDisplay",
    "TopModelsDisplay",
    "bootstrap_selection",
]
