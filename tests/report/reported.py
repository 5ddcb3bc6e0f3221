"""Fits that the tests of the summary and of the plots share."""

from functools import cache

import numpy as np
import pandas as pd
from support import read

from sk_aic import AICSubsetSelector

CARS, QUINE = read("mtcars"), read("quine")
ODD_NAMES = ["<b>x</b>", "$a_$", "_x|[y]", "größe (m²) β≥1", r"$\nonsense{$ 5% & #"]


def fit_cars(**options):
    return AICSubsetSelector(**options).fit(CARS[["wt", "hp", "qsec"]], CARS["mpg"])


def noise(n_terms):
    rng = np.random.default_rng(0)
    names = [f"household_survey_question_{i}_standardised_response" for i in range(n_terms)]
    return pd.DataFrame(rng.normal(size=(200, n_terms)), columns=names), rng.normal(size=200)


@cache
def fit_odd():
    X = CARS[["wt", "hp", "qsec", "am", "drat"]].set_axis(ODD_NAMES, axis=1)
    return AICSubsetSelector(per_size=True).fit(X, CARS["mpg"])


@cache
def fit_wide():
    return AICSubsetSelector(weights_over="kept", n_models=300).fit(*noise(40))
