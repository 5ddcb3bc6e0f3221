"""Any other linear regressor: cloned, fitted on every subset, and scored by its residuals."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from sk_aic._control import NEVER, Clock, Control, silence
from sk_aic._fitters.base import Estimates, StandIn
from sk_aic._fitters.least_squares import LeastSquares, NormalFitter
from sk_aic._fitters.memory import Memory
from sk_aic._subsets.ranking import Models
from sk_aic._types import Flags, Floats, Ints
from sk_aic._words import counted

_LINEAR_ERROR = 1e-6  # relative; predictions in single precision stay within it


class Refitted(NamedTuple):
    squares: Floats
    coef: Floats


class Refit(NormalFitter):
    seconds_per_model = 0.02

    def __init__(
        self, estimator: Any, plain: LeastSquares, X: Floats, y: Floats, control: Control
    ) -> None:
        """`X` holds the geometry's columns, unscaled: a penalised fit depends on their units."""
        super().__init__(plain.geometry, plain.setting, plain.log_jacobian)
        self.estimator, self.plain, self.X, self.y, self.control = estimator, plain, X, y, control
        self._memory = Memory(Refitted(np.empty(0), np.empty((0, 1, 1 + X.shape[1]))))

    def fit(self, members: Flags, clock: Clock = NEVER) -> Models:
        return self.estimate(members)[0]

    def estimate(self, members: Flags, clock: Clock = NEVER) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        squares, coef = self._memory.recall(active, partial(self._solve, active))
        losses = squares / self.geometry.scale[-1] ** 2
        models = self.from_losses(members, ranks, losses)._replace(r2=1 - losses)
        return models, self._with_variance(coef, np.full_like(coef, np.nan), squares)

    def roots(self, members: Flags, columns: Flags) -> Floats:
        """A penalised or robust fit has no standard errors here."""
        return np.full((len(members), np.count_nonzero(columns) + 2, 1), np.nan)

    def least_losses(self, members: Flags, clock: Clock) -> Floats:
        return self.plain.least_losses(members, clock)

    def stand_in(self, near: Flags, clock: Clock) -> StandIn:
        return self.plain.stand_in(near, clock)

    def _solve(self, active: Flags, rows: Ints) -> Refitted:
        weights = self.setting.weights
        given = weights.values if weights.are_given else None
        fit = partial(_fit_subsets, self.estimator, self.X, self.y, given)
        shares = np.array_split(active[rows], min(self.control.n_workers, len(rows)))
        with self.control.workers(threads=False) as run_tasks:
            table = np.vstack(run_tasks([partial(fit, share) for share in shares]))
        return Refitted(table[:, 0], table[:, None, 1:] * np.append(1.0, self.geometry.scale[:-1]))


def _fit_subsets(
    estimator: Any, X: Floats, y: Floats, weights: Floats | None, active: Flags
) -> Floats:
    """Per subset: the residual sum of squares, the intercept and the slopes."""
    table = np.zeros((len(active), 2 + X.shape[1]))
    for row, columns in zip(table, active, strict=True):
        if columns.any():
            row[2:][columns], row[1] = _linear_fit(estimator, X[:, columns], y, weights)
        else:
            row[1] = _intercept_alone(estimator, y, weights)
        squares = (y - X[:, columns] @ row[2:][columns] - row[1]) ** 2
        row[0] = squares.sum() if weights is None else weights @ squares
    return table


def _intercept_alone(estimator: Any, y: Floats, weights: Floats | None) -> float:
    """On a column of zeros an estimator fits its own kind, robust or not. Or else, the mean."""
    try:
        with silence():
            return _linear_fit(estimator, np.zeros((len(y), 1)), y, weights)[1]
    except Exception:  # each estimator fails in its own way
        return float(np.average(y, weights=weights)) * getattr(estimator, "fit_intercept", True)


def _linear_fit(
    estimator: Any, X: Floats, y: Floats, weights: Floats | None
) -> tuple[Floats, float]:
    options = {} if weights is None else {"sample_weight": weights.copy()}
    try:
        model = clone(estimator).fit(X.copy(), y.copy(), **options)  # it may work in place
    except ValueError as error:
        raise ValueError(
            f"estimator={estimator!r} failed on a subset of {counted(X.shape[1], 'column')}: "
            f"{str(error).rstrip('.')}. If it needs more columns than that, raise min_features."
        ) from error
    slopes, head = np.ravel(getattr(model, "coef_", [])), X[:: 1 + len(X) // 100]
    if len(slopes) == X.shape[1]:
        intercepts = np.ravel(model.predict(head.copy())) - head @ slopes
        size = (np.abs(head) @ np.abs(slopes) + np.abs(intercepts)).max()
        if np.ptp(intercepts) <= _LINEAR_ERROR * size:
            return slopes, float(intercepts.mean())
    raise ValueError(
        f"estimator={type(model).__name__}() has no linear coefficients: its predictions are not "
        "X @ coef_ + intercept_, so AIC cannot count its parameters. Pass a linear regressor, or "
        "leave estimator out and name a distribution with family=."
    )
