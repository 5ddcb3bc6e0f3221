"""Builds each kind of fitter from a dataset."""

import numpy as np

from sk_aic._control import NEVER, Clock, Control
from sk_aic._design.dataset import Dataset, geometry_of
from sk_aic._families.base import NewtonFamily, NormalFamily
from sk_aic._fitters.base import Setting
from sk_aic._fitters.far_values import FarValueError
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.mixed.groupings import Groupings
from sk_aic._fitters.mixed.laplace import LaplaceLikelihood
from sk_aic._fitters.mixed.likelihood_fitter import MixedLikelihoodFitter
from sk_aic._fitters.mixed.normal import MixedLeastSquares
from sk_aic._fitters.refit import Refit
from sk_aic._limits import check_coefficients
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.reduction import row_spans
from sk_aic._options import Options
from sk_aic._types import Floats


def setting_of(options: Options, data: Dataset, position: int) -> Setting:
    family, forced = data.families[position], data.candidates.forced
    widths = list(map(len, data.design.term_columns))
    optional = sum(widths) - sum(widths[term] for term in forced.nonzero()[0])
    n, is_centred = family.sample_size(data.response, data.weights), options.intercept
    return Setting(
        family, position, options.criterion, is_centred, data.weights, n, forced, optional
    )


def least_squares(data: Dataset, setting: Setting) -> LeastSquares:
    target, log_jacobian = _normal_target(data, setting)
    return LeastSquares(geometry_of(data, target, setting.intercept), setting, log_jacobian)


def mixed_least_squares(data: Dataset, setting: Setting) -> MixedLeastSquares:
    target, log_jacobian = _normal_target(data, setting)
    geometry = geometry_of(data, target, setting.intercept)
    check_coefficients(geometry.n_columns, setting.family.name)
    columns = np.vstack([_columns(data, geometry), target])
    return MixedLeastSquares(geometry, setting, log_jacobian, columns, Groupings(data.groupings))


def refit(data: Dataset, setting: Setting, estimator: object, control: Control) -> Refit:
    plain = least_squares(data, setting)
    X, y = _columns(data, plain.geometry)[1:].T, _normal_target(data, setting)[0]
    return Refit(estimator, plain, np.ascontiguousarray(X), y, control)


def maximum_likelihood(data: Dataset, setting: Setting, clock: Clock = NEVER) -> MaximumLikelihood:
    family, response = setting.family, data.response
    assert isinstance(family, NewtonFamily)
    check_coefficients(family.n_predictors(response) * len(data.design.column_names), family.name)
    geometry = geometry_of(data, response.values, setting.intercept)
    _check_single_outcomes(data)

    def make(variant: NewtonFamily) -> MaximumLikelihood:
        likelihood, columns = variant.likelihood(response, data.weights), _columns(data, geometry)
        own = setting._replace(family=variant)
        try:
            if not data.groupings:
                return MaximumLikelihood(geometry, own, likelihood, columns, data.offset)
            laplace = LaplaceLikelihood(likelihood, Groupings(data.groupings))
            return MixedLikelihoodFitter(geometry, own, laplace, columns, data.offset)
        except FarValueError as error:
            raise error.naming(data.design.column_names) from None

    last: Floats | None = None

    def deviance(variant: NewtonFamily) -> float:
        """Of the largest model, or of the smallest if the largest would fit any y."""
        nonlocal last
        fitter = make(variant)
        active = geometry.basis & (2 * geometry.basis.sum() < len(response.values))
        fits = fitter.maxima(active[None], clock, last)
        last = fits.coef
        return float(fitter.misfit(fits.loss)[0])

    fitter = make(family.tuned(deviance))
    if fitter.is_quasi:
        fitter.prepare(NEVER)
        if fitter.full is None:
            raise ValueError(
                f"criterion={setting.criterion!r} takes the overdispersion from the model with "
                "every term, which has no residual degree of freedom or does not converge."
            )
    return fitter


def _check_single_outcomes(data: Dataset) -> None:
    response = data.response
    if not data.groupings or response.classes is None or response.is_proportion:
        return
    if len(data.groupings[0].levels) == len(response.values):
        raise ValueError(
            f"random_intercepts names {data.groupings[0].name!r}, which has one row per level. "
            "A single class label says nothing of the variance between the levels."
        )


def _normal_target(data: Dataset, setting: Setting) -> tuple[Floats, float]:
    """With the log of the Jacobian that makes its likelihood a density of y."""
    assert isinstance(setting.family, NormalFamily)
    target, log_slopes = setting.family.transform(data.response.values)
    log_jacobian = float(data.weights.repeats @ log_slopes) if np.ndim(log_slopes) else 0.0
    return target if data.offset is None else target - data.offset, log_jacobian


def _columns(data: Dataset, geometry: Geometry) -> Floats:
    """A row of ones, then one for each of the geometry's columns."""
    rows = data.design.rows
    columns = np.ones((geometry.n_columns + 1, rows.n_rows))
    for span in row_spans(rows.n_rows, len(rows.epsilon)):
        columns[1:, span] = rows.read(span).T[geometry.columns]
    return columns
