"""From the user's data and parameters to what the search needs: scorers and a space."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from sk_aic._control import Control
from sk_aic._criteria import QUASI
from sk_aic._design import constraints
from sk_aic._design.coding import Design, listing, missing_values
from sk_aic._design.response import Response, read_classes, read_numbers, read_target, read_weights
from sk_aic._design.table import Table
from sk_aic._design.terms import build_design, find, read_offset
from sk_aic._families import likelihoods
from sk_aic._fitters.base import CLASSES, Scorer, Setting
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.maximum_likelihood import GeneralisedLinear
from sk_aic._fitters.refit import Refit
from sk_aic._limits import MAX_GLM_COEFFICIENTS, MAX_REFITS
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.reduction import NotFiniteError, Rows, reduce_rows, row_spans
from sk_aic._options import choose_model
from sk_aic._subsets.rules import KEPT, Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

_DISCRETE_LIKELIHOODS: dict[str, Any] = {
    "binomial": likelihoods.Binomial,
    "multinomial": likelihoods.Multinomial,
    "poisson": likelihoods.Poisson,
    "negative_binomial": likelihoods.NegativeBinomial,
}


class Problem(NamedTuple):
    table: Table
    design: Design
    response: Response
    offset: int | None  # a column of X
    scorers: list[Scorer]
    space: Space
    is_capped: bool  # whether the size was limited because the full model fits any y


class _Data(NamedTuple):
    design: Design
    rules: Rules
    response: Response
    offset: Floats | None
    setting: Setting


def prepare(selector: Any, X: Any, y: Any, sample_weight: Any, control: Control) -> Problem:
    model, table = choose_model(selector), Table(X)
    y = read_target(y, table.n_rows)
    weights = read_weights(sample_weight, selector.weight_type, table.n_rows)
    if weights is not None and not weights.all():  # a zero weight deletes its row
        rows = np.flatnonzero(weights)
        table, y, weights = table.only(rows), y[rows], weights[rows]
    precision = selector.weight_type == "precision"
    families, response = _read_response(selector, model.families, y, weights if precision else None)

    offset = None if selector.offset is None else find(selector.offset, table.names, "offset")
    design = build_design(table, selector.groups, selector.formula, offset, model.intercept)
    by_column = selector.groups is None and selector.formula is None
    finder = constraints.TermFinder(design, table.names, by_column)
    forced = np.zeros(len(design.term_names), dtype=bool)
    optional = sum(map(len, design.term_columns))
    for term in finder.many(selector.always_include, "always_include"):
        forced[term] = True
        optional -= len(design.term_columns[term])
    rules = constraints.build_rules(selector, finder, forced)
    listed = constraints.list_candidates(selector, finder, rules, forced)

    n = table.n_rows if weights is None or precision else weights.sum()
    setting = Setting(
        selector.criterion, model.intercept, weights, precision, float(n), forced, optional
    )
    data = _Data(design, rules, response, read_offset(table, offset), setting)
    scorers = [_make_scorer(family, data) for family in families]

    rules = constraints.drop_uninformative(rules, scorers[0].geometry.widths, design.term_names)
    is_capped = False
    if selector.max_features is None and listed is None and _is_saturated(scorers[0], data):
        rules, is_capped = _cap_size(rules, scorers[0]), True
    _check_forced(scorers[0], rules, design.term_names)
    space = Space(rules, listed)
    if model.refit:
        scorers = [_make_refit(selector.estimator, scorers[0], data, space, control)]
    return Problem(table, design, response, offset, scorers, space, is_capped)


def _read_response(
    selector: Any, families: list[str], y: np.ndarray, trials: Floats | None
) -> tuple[list[str], Response]:
    if families[0] not in CLASSES:
        return families, read_numbers(y, families, allow_fractions=selector.family is None)
    response = read_classes(y, families == ["binomial"], trials)
    assert response.classes is not None
    if len(response.classes) == 2:
        return ["binomial"], response
    if selector.offset is not None or selector.criterion in QUASI:
        raise ValueError(
            "Neither offset nor a quasi criterion is defined for more than two classes."
        )
    return families, response


def _make_scorer(family: str, data: _Data) -> Scorer:
    y, setting = data.response.values, data.setting
    if family not in ("gaussian", "lognormal"):
        return _make_glm(family, data)
    target, log_jacobian = y, 0.0
    if family == "lognormal":
        target = np.log(y)
        repeats = None if setting.precision else setting.weights
        log_jacobian = -float(target.sum() if repeats is None else repeats @ target)
    target = target if data.offset is None else target - data.offset
    return LeastSquares(family, _geometry(data, target), setting, log_jacobian)


def _geometry(data: _Data, target: Floats) -> Geometry:
    design, setting = data.design, data.setting
    try:
        reduction = reduce_rows(
            design.rows, target, data.response.epsilon, setting.weights, setting.intercept
        )
    except NotFiniteError as error:
        raise missing_values([design.column_names[j] for j in error.args[0]]) from None
    return Geometry(reduction, design.term_columns, data.rules.needs)


def _make_glm(family: str, data: _Data) -> GeneralisedLinear:
    y, setting, rows = data.response.values, data.setting, data.design.rows
    weights = np.ones(len(y)) if setting.weights is None else setting.weights
    likelihood: likelihoods.Likelihood
    if family == "gamma":
        likelihood = likelihoods.Gamma(y, weights, setting.precision)
    else:
        likelihood = _DISCRETE_LIKELIHOODS[family](y, weights)
    size = likelihood.n_predictors * len(rows.epsilon)
    if size > MAX_GLM_COEFFICIENTS:
        raise ValueError(
            f"The largest model has {size:,} coefficients, and the limit for family={family!r} is "
            f"{MAX_GLM_COEFFICIENTS:,}. Screen the columns first, for instance with SelectKBest."
        )
    geometry = _geometry(data, y)
    columns = np.ones((geometry.n_columns + 1, len(y)))
    _copy_columns(rows, geometry, columns[1:])
    columns[1:] -= geometry.centre[:-1, None]
    columns[1:] *= np.sqrt(weights.sum()) / geometry.scale[:-1, None]
    return GeneralisedLinear(family, geometry, setting, likelihood, columns, data.offset)


def _make_refit(
    estimator: Any, gaussian: Scorer, data: _Data, space: Space, control: Control
) -> Refit:
    assert isinstance(gaussian, LeastSquares)
    if space.size > MAX_REFITS:
        raise ValueError(
            f"estimator={estimator!r} must be fitted on each of {space.size:,.0f} subsets, and the "
            f"limit is {MAX_REFITS:,}. Lower max_features, or use LinearRegression(), which "
            "needs no refits."
        )
    if data.setting.weights is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"sample_weight was passed, but estimator={estimator!r} takes none.")
    X = np.empty((data.design.rows.n_rows, gaussian.geometry.n_columns))
    _copy_columns(data.design.rows, gaussian.geometry, X.T)
    y = data.response.values if data.offset is None else data.response.values - data.offset
    return Refit(estimator, gaussian, X, y, control)


def _copy_columns(rows: Rows, geometry: Geometry, out: Floats) -> None:
    for span in row_spans(rows.n_rows, len(rows.epsilon)):
        out[:, span] = rows.read(span).T[geometry.columns]


def _is_saturated(scorer: Scorer, data: _Data) -> bool:
    """Whether the full model would fit any y. Repeating a row does not change that."""
    rows, geometry = data.design.rows, scorer.geometry
    if geometry.condition < 1e12 and geometry.n_columns + 1 < rows.n_rows:
        return False
    rank = geometry.basis.sum() + data.setting.intercept
    seen: set[bytes] = set()
    for span in row_spans(rows.n_rows, len(rows.epsilon)):
        block = np.column_stack([rows.read(span), data.response.values[span]]) + 0.0
        seen.update(row.tobytes() for row in block)
        if len(seen) > rank:
            return False
    # Few distinct rows among many, as in a table of counts, still leave room to compare models.
    return rank >= data.setting.n or geometry.n_columns >= 2 * rank > 4


def _cap_size(rules: Rules, scorer: Scorer) -> Rules:
    rank = scorer.geometry.basis.sum() + scorer.setting.intercept
    n_forced = int(np.count_nonzero(rules.root == KEPT))
    cap = max(int(rank / np.log(max(rank, 2))), rules.min_size, n_forced)
    return constraints.settled(rules._replace(max_size=min(cap, rules.max_size)), "the rules")


def _check_forced(scorer: Scorer, rules: Rules, names: list[str]) -> None:
    if scorer.geometry.is_independent:
        return
    forced = rules.root == KEPT
    if forced.any() and not scorer.geometry.active_columns(forced[None])[1][0]:
        culprits = [names[term] for term in np.flatnonzero(forced & scorer.geometry.entangled)]
        raise ValueError(
            f"always_include or min_features forces in terms that are linearly dependent, among "
            f"{listing(culprits)}. Leave one of them out."
        )
