"""Any other linear regressor: cloned, fitted on every subset, and scored by its residuals."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from sk_aic._control import Control
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.remembering import Fits, RememberingScorer
from sk_aic._subsets.ranking import Estimates, Models
from sk_aic._types import Flags, Floats


class Refit(RememberingScorer):
    seconds_per_model = 0.02

    def __init__(
        self, estimator: Any, gaussian: LeastSquares, X: Floats, y: Floats, control: Control
    ) -> None:
        """`X` holds the geometry's columns, unscaled: a penalised fit depends on their units."""
        super().__init__("gaussian", gaussian.geometry, gaussian.setting, 1)
        self.estimator, self.gaussian, self.X, self.y = estimator, gaussian, X, y
        self.control = control

    def estimate(self, members: Flags) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        fits = self.solve(active)
        models = self.gaussian.from_losses(members, ranks, fits.loss)
        return models._replace(r2=fits.r2), Estimates(fits.coef, fits.variance, fits.dispersion)

    def lowest_score(self) -> float:
        return self.gaussian.lowest_score()

    def _solve(self, active: Flags) -> Fits:
        geometry, weights = self.geometry, self.setting.weights
        fit = partial(_fit_subsets, self.estimator, self.X, self.y, weights)
        shares = np.array_split(active, min(self.control.n_workers, len(active)))
        with self.control.workers(threads=False) as run_tasks:
            table = np.vstack(run_tasks([partial(fit, share) for share in shares]))
        squares, coef = table[:, 0], table[:, None, 1:] * np.append(1.0, geometry.scale[:-1])
        losses = squares / geometry.scale[-1] ** 2
        dispersion = squares / self.gaussian.total_weight
        return Fits(losses, 1 - losses, 0 * losses, dispersion, coef, np.full_like(coef, np.nan))


def _fit_subsets(
    estimator: Any, X: Floats, y: Floats, weights: Floats | None, active: Flags
) -> Floats:
    """Per subset: the residual sum of squares, the intercept and the slopes."""
    table = np.zeros((len(active), 2 + X.shape[1]))
    options = {} if weights is None else {"sample_weight": weights}
    for row, columns in zip(table, active, strict=True):
        # On a column of zeros an estimator fits its own kind of intercept, robust or not.
        subset = X[:, columns] if columns.any() else np.zeros((len(X), 1))
        model = clone(estimator).fit(subset.copy(), y.copy(), **options)  # it may work in place
        slopes, row[1] = _linear_form(model, subset)
        row[2:][columns] = slopes[: columns.sum()]
        squares = (y - subset @ slopes - row[1]) ** 2
        row[0] = squares.sum() if weights is None else weights @ squares
    return table


def _linear_form(model: Any, X: Floats) -> tuple[Floats, float]:
    slopes = np.ravel(getattr(model, "coef_", []))
    intercept = float(np.ravel(getattr(model, "intercept_", 0.0))[0])
    head = X[:100]
    if len(slopes) == X.shape[1]:
        size = np.abs(head) @ np.abs(slopes) + abs(intercept)
        if (np.abs(np.ravel(model.predict(head)) - head @ slopes - intercept) <= 1e-6 * size).all():
            return slopes, intercept
    raise ValueError(
        f"estimator={type(model).__name__}() has no linear coefficients: its predictions are not "
        "X @ coef_ + intercept_, so AIC cannot count its parameters. Pass a linear regressor, or "
        "name a distribution with family=."
    )
