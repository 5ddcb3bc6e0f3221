"""AICSubsetSelector: the scikit-learn interface, which wires the stages together."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from sk_aic._analysis import analyse
from sk_aic._control import Control, one_blas_thread
from sk_aic._design.coding import coded_rows, missing_values
from sk_aic._design.table import Table, as_matrix, has_names, is_frame, select_columns
from sk_aic._design.terms import read_offset
from sk_aic._fitters.base import CLASSES
from sk_aic._linalg.reduction import row_spans
from sk_aic._options import check_parameters, declared_family
from sk_aic._problem import Problem, prepare
from sk_aic._report.document import Summary
from sk_aic._report.summary import summarise
from sk_aic._results.build import fitted_attributes
from sk_aic._results.diagnostics import diagnose
from sk_aic._results.prediction import mean_response
from sk_aic._results.tables import coefficient_table, confidence_rows
from sk_aic._types import Flags, Floats


def _is_classifier(selector: "AICSubsetSelector") -> bool:
    return declared_family(selector) in CLASSES


class AICSubsetSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Select the subset of predictors with the lowest AIC, and prove that it is the lowest.

    A term is what enters or leaves a model: a numeric column, a categorical column, a group of
    columns, or a term of `formula`. Terms are given by name or by index.

    Parameters
    ----------
    estimator : estimator, default=None
        `LinearRegression`, `LogisticRegression`, `PoissonRegressor` and `GammaRegressor` name a
        family and `fit_intercept`; their penalties are ignored. Any other linear regressor is
        fitted on every subset, and scored by the Gaussian AIC of its residuals.
    family : str or list of str, default=None
        "gaussian", "binomial", "multinomial", "poisson", "negative_binomial", "gamma" or
        "lognormal". A list ranks several in one table. None follows `estimator`, or is Gaussian.
    criterion : {"aic", "aicc", "bic", "ebic", "qaic", "qaicc"} or float, default="aic"
        A number is the penalty per parameter.
    weight_type : {"frequency", "precision"}, default="frequency"
        Whether a sample weight repeats its row, or is an inverse variance or a number of trials.
    offset : str or int, default=None
        A column of X, on the link scale, that is in every model with a coefficient of 1.
    groups : list, dict or callable, default=None
        Columns that move together: a label per column, a dict of name to columns, or a function
        of the column name.
    formula : str, default=None
        The terms of the largest model, such as ``"a * b + np.log(c)"``. It is evaluated as Python.
    always_include : list, default=None
        Terms in every model.
    requires : dict, default=None
        Maps a term to the terms that it needs.
    exclusive : list of lists, default=None
        Sets of terms of which at most one may enter.
    candidates : list of lists, default=None
        The only subsets to compare.
    min_features, max_features : int, default=0 and None
        Limits on the number of terms, forced ones included.
    n_models : int or "all", default=10
        The number of rows in `results_`.
    max_delta : float, default=None
        Keep no model further than this from the best.
    per_size : bool, default=False
        Keep `n_models` of each size.
    parsimony_margin : float, default=0.0
        Select the model with the fewest parameters within this margin of the minimum.
    compute_weights : "auto" or bool, default="auto"
        Whether to sum Akaike weights over all candidates. "auto" does where that is cheap. True
        always does, by sampling where an exact sum is out of reach.
    average : bool, default=False
        Predict with the weighted average of all candidates.
    max_time : float or None, default=60.0
        Seconds after which the best model found is returned, with a warning.
    tol : float, default=0.0
        Stop once the minimum is known to lie within this of the best model found.
    n_jobs : int, default=None
        The number of joblib workers.
    verbose : int, default=0
        Above 0, show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds sampled weights. Nothing else depends on it.

    Attributes
    ----------
    support_ : ndarray of bool
        The columns of X that the selected terms use.
    term_names_, best_terms_ : ndarray and tuple of str
        All terms, and the selected ones.
    aic_, criterion_value_, log_likelihood_, family_
        Of the selected model.
    is_optimal_, optimality_gap_ : bool and float
        Whether the minimum is proved, and how far below the best model found it could be.
    results_ : dict of arrays
        The ranked models, ready for ``DataFrame(...)``.
    coef_, intercept_, coef_names_
        The selected model, or the full average with ``average=True``.
    importance_ : ndarray
        Per term, the summed weight of the candidates that hold it.

    See docs/reference.md for the other attributes.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> selector = AICSubsetSelector().fit(X, y)
    >>> selector.best_terms_
    ('sex', 'bmi', 'bp', 's1', 's2', 's5')
    >>> round(selector.aic_, 2), selector.is_optimal_
    (4790.6, True)
    """

    support_: Flags
    classes_: np.ndarray
    _predictor: dict[str, Any]

    def __init__(
        self,
        estimator: Any = None,
        *,
        family: str | list[str] | None = None,
        criterion: str | float = "aic",
        weight_type: str = "frequency",
        offset: str | int | None = None,
        groups: Any = None,
        formula: str | None = None,
        always_include: Any = None,
        requires: Any = None,
        exclusive: Any = None,
        candidates: Any = None,
        min_features: int = 0,
        max_features: int | None = None,
        n_models: int | str = 10,
        max_delta: float | None = None,
        per_size: bool = False,
        parsimony_margin: float = 0.0,
        compute_weights: bool | str = "auto",
        average: bool = False,
        max_time: float | None = 60.0,
        tol: float = 0.0,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.family = family
        self.criterion = criterion
        self.weight_type = weight_type
        self.offset = offset
        self.groups = groups
        self.formula = formula
        self.always_include = always_include
        self.requires = requires
        self.exclusive = exclusive
        self.candidates = candidates
        self.min_features = min_features
        self.max_features = max_features
        self.n_models = n_models
        self.max_delta = max_delta
        self.per_size = per_size
        self.parsimony_margin = parsimony_margin
        self.compute_weights = compute_weights
        self.average = average
        self.max_time = max_time
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AICSubsetSelector":
        """Search all candidates. X is an array, a sparse matrix, or a pandas or polars frame."""
        self._forget()  # a fit that fails or is interrupted must not leave an old answer behind
        check_parameters(self)
        if is_frame(X):
            validate_data(self, X, skip_check_array=True)  # records the names
        control = Control(self.max_time, self.n_jobs, self.verbose)
        try:
            with one_blas_thread():
                problem = prepare(self, X, y, sample_weight, control)
                analysis = analyse(self, problem.scorers, problem.space, control)
                attributes = fitted_attributes(problem, analysis, self.average)
            control.report("done", 1.0, analysis.ranking.best, analysis.gap)
        finally:
            control.close()
        self.__dict__.update(attributes)
        self._fit_estimator(problem)
        for warning in diagnose(self, problem, analysis):
            warnings.warn(warning, stacklevel=2)
        return self

    def transform(self, X: Any) -> Any:
        """The selected columns, in the same kind of container and with the same data types."""
        check_is_fitted(self)
        X = X if is_frame(X) else as_matrix(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        if has_names(X) and not hasattr(self, "feature_names_in_"):
            X = as_matrix(X)  # its names would contradict `get_feature_names_out`
        if not self.support_.any():
            warnings.warn(
                "No term was selected, so no column is left. Pass min_features=1 to keep one.",
                stacklevel=2,
            )
        return select_columns(X, np.flatnonzero(self.support_))

    def predict(self, X: Any) -> np.ndarray:
        """The mean response, or the likeliest class. For proportions, the expected proportion."""
        means = self._mean_response(X)
        if means.shape[1] == 1 or self._predictor["is_proportion"]:
            return means[:, -1]
        return self.classes_[means.argmax(axis=1)]

    @available_if(_is_classifier)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`."""
        return self._mean_response(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for class labels, and otherwise R² on the response scale."""
        predicted = self.predict(X)
        has_labels = hasattr(self, "classes_") and not self._predictor["is_proportion"]
        metric = accuracy_score if has_labels else r2_score
        return float(metric(y, predicted, sample_weight=sample_weight))

    def coefficients(self, kind: str = "best", level: float = 0.95) -> dict[str, np.ndarray]:
        """Estimates, standard errors and intervals, as a dict of columns.

        "best" is the selected model, with errors that ignore the selection. "full" averages over
        all candidates, and "conditional" over those that hold the term.
        """
        check_is_fitted(self)
        return coefficient_table(self, kind, level)

    def confidence_set(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """The fewest best models whose weights reach `level`, as rows of `results_`."""
        check_is_fitted(self)
        return confidence_rows(self, level)

    def summary(self, max_rows: int = 20) -> Summary:
        """A report that prints as text and shows as HTML in a notebook."""
        check_is_fitted(self)
        return summarise(self, max_rows)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "support_")

    def __sklearn_tags__(self) -> Tags:
        tags, family = super().__sklearn_tags__(), declared_family(self)
        tags.input_tags.sparse = tags.target_tags.required = True
        # The only tag that lets `fit` refuse NaN while `predict` ignores it in a dropped column.
        tags.no_validation = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if family in CLASSES:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=family == "multinomial")
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = family not in (None, "gaussian")
        return tags

    def _get_support_mask(self) -> Flags:
        check_is_fitted(self)
        return self.support_

    def _forget(self) -> None:
        for name in [*vars(self)]:
            if name.endswith("_") or name in ("_predictor", "_coefficients", "_facts"):
                delattr(self, name)

    def _fit_estimator(self, problem: Problem) -> None:
        """Only where the selected columns, as they stand, are the selected model's design."""
        coding, response = problem.design.coding, problem.response
        if self.estimator is None or problem.offset is not None or response.is_proportion:
            return
        columns = np.flatnonzero(self.support_).tolist()
        if not columns or coding["formula"] is not None or coding["levels"].keys() & columns:
            return
        y, weights = response.values.copy(), problem.scorers[0].setting.weights
        y = y if response.classes is None else response.classes[y.astype(int)]
        options = {} if weights is None else {"sample_weight": weights.copy()}
        X = problem.table.copy_of(columns, get_tags(self.estimator).input_tags.sparse)
        self.estimator_ = clone(self.estimator).fit(X, y, **options)

    def _mean_response(self, X: Any) -> Floats:
        check_is_fitted(self)
        table, predictor = Table(X), self._predictor
        validate_data(self, table.checked, skip_check_array=True, reset=False)
        if predictor["coding"]["formula"] is None:
            rows = coded_rows(table, predictor["coding"], predictor["inputs"])
        else:
            from sk_aic._design.formula import formula_rows

            rows = formula_rows(table, predictor["coding"], predictor["terms"], predictor["inputs"])
        offset, parts = read_offset(table, predictor["offset"]), []
        for span in row_spans(rows.n_rows, max(len(rows.epsilon), table.n_columns)):
            block = np.asarray(rows.read(span), dtype=float)
            if not np.isfinite(block).all():
                bad = np.flatnonzero(~np.isfinite(block).all(axis=0))
                raise missing_values([predictor["column_names"][j] for j in bad])
            parts.append(
                mean_response(
                    predictor["components"], block, 0.0 if offset is None else offset[span]
                )
            )
        return np.concatenate(parts)
