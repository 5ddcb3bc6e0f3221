"""The dual bound must lie below the loss of every subset, wherever it is taken."""

from itertools import product

import numpy as np
import pytest
from glm_oracle import KINDS, draw

from sk_aic import AICSubsetSelector
from sk_aic._families import likelihoods
from sk_aic._fitters.newton import Start, maximise
from sk_aic._linalg.batches import OwnColumns
from sk_aic._problem import prepare
from sk_aic._search.dual_bound import Centre, Choice, dual_bound
from sk_aic._search.theta_grid import theta_views

LIKELIHOODS = {
    "binomial": likelihoods.Binomial,
    "multinomial": likelihoods.Multinomial,
    "poisson": likelihoods.Poisson,
    "gamma": lambda y, weights: likelihoods.Gamma(y, weights, precision=True),
}
N_TERMS = 4
DROPS = np.array(list(product([False, True], repeat=N_TERMS)))


def fit(likelihood, X, offset):
    start = Start(np.zeros((1, likelihood.n_predictors, len(X))), np.zeros(1))
    with np.errstate(all="ignore"):
        return maximise(likelihood, OwnColumns(X[None]), offset, start, start)


def slacks(family, kind, seed):
    """The loss less its bound, for every subset, from centres near and far."""
    rng = np.random.default_rng(seed)
    case = draw(family, kind, seed, rng.choice([20, 60, 400]), N_TERMS, "precision", offset=True)
    likelihood = LIKELIHOODS[case.family](case.y.astype(float), case.weights)
    X = np.vstack([np.ones(len(case.y)), case.X.T])
    fits = [fit(likelihood, X[np.append(True, ~drop)], case.offset) for drop in DROPS]
    losses, best = np.array([each.loss[0] for each in fits]), fits[0].coef[0]
    starts = likelihood.n_predictors * np.arange(N_TERMS + 1)
    for distance, price in product([0.0, 0.03, 0.3], [0.5, 2.0, 20.0]):
        coef = best + distance * rng.standard_normal(best.shape)
        centre = Centre(coef, rng.uniform(1, 1 + 5 * distance, len(case.y)))
        choice = Choice(starts, np.ones(N_TERMS), price, (0, starts[-1]))
        for _ in range(3):
            with np.errstate(all="ignore"):
                bound = dual_bound(likelihood, X, case.offset, centre, choice)
            if bound is None:
                break
            if bound.loss > -np.inf:
                yield losses - bound.loss - DROPS @ bound.costs
            centre = bound.better


@pytest.mark.parametrize("family", [*LIKELIHOODS, "proportions"])
def test_the_bound_holds_and_is_nearly_reached(family):
    found = [s for kind in KINDS for seed in range(3) for s in slacks(family, kind, seed)]
    assert len(found) > 50
    assert 0 <= np.min(found) < 0.02


@pytest.mark.parametrize("kind", ["easy", "strong"])
def test_a_grid_of_fixed_thetas_bounds_the_negative_binomial(kind):
    case = draw("negative_binomial", kind, 0, 500, N_TERMS)
    selector = AICSubsetSelector(family=case.family)
    (scorer,) = prepare(selector, case.X, case.y, None, None).scorers
    losses = scorer.solve(~DROPS).loss
    limit = losses.min() + 80
    views = theta_views(scorer, ~DROPS[0], limit)
    for drop, loss in zip(DROPS[losses <= limit], losses[losses <= limit], strict=True):
        X = scorer.columns[np.append(True, ~drop)]
        bound = min(v.constant + fit(v.likelihood, X, v.offset).loss[0] for v in views)
        assert 0 <= loss - bound < 0.2 + 0.3 * (loss - losses.min())
