"""AICSubsetSelector: the scikit-learn interface, which wires the stages together."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from sk_aic._control import Control, one_blas_thread, silence, warn
from sk_aic._design import table as tables
from sk_aic._design.dataset import Dataset, read_dataset, usable_rows
from sk_aic._design.table import Table
from sk_aic._design.target import read_outcomes
from sk_aic._families import FAMILIES
from sk_aic._families.base import CensoredFamily, Family
from sk_aic._options import declared_family, read_options
from sk_aic._report.document import Summary
from sk_aic._report.summary import summarise
from sk_aic._results.build import fitted_state
from sk_aic._results.diagnostics import diagnose
from sk_aic._results.intervals import predict_interval
from sk_aic._results.migrate import migrated
from sk_aic._results.notes import BINARY_ADVICE
from sk_aic._results.prediction import Block, log_probabilities, mean_response, read_blocks
from sk_aic._results.state import Fitted, Predictor
from sk_aic._results.tables import coefficient_table, confidence_rows, model_table
from sk_aic._stages.run import run
from sk_aic._stages.weigh import kept_clock
from sk_aic._types import Columns, Flags, Floats, Objects

_FOR_CLASSIFIERS = ("predict_proba", "predict_log_proba", "decision_function")


def _family(selector: "AICSubsetSelector") -> Family:
    return declared_family(selector.family, selector.estimator)


def _is_classifier(selector: "AICSubsetSelector") -> bool:
    return _family(selector).is_classifier


def state_of(selector: "AICSubsetSelector") -> Fitted:
    check_is_fitted(selector)
    return cast(Fitted, vars(selector))


class AICSubsetSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Select the subset of predictors with the lowest AIC, and prove that it is the lowest.

    A term is what enters or leaves a model: a numeric column, a categorical column, a group of
    columns, or a term of `formula`. It is given by name or by integer. An integer is a position:
    among the columns of X, or with `groups` or `formula` among the terms. Columns without text
    names are called x0, x1 and so on.

    Parameters
    ----------
    estimator : estimator, default=None
        `LinearRegression`, `LogisticRegression`, `PoissonRegressor`, `GammaRegressor` and a
        `TweedieRegressor` with a log link name a family and `fit_intercept`; their penalties are
        ignored. Any other linear regressor is fitted on every subset, and scored by the Gaussian
        AIC of its residuals.
    family : str or list of str, default=None
        "gaussian", "binomial", "multinomial", "poisson", "negative_binomial", "gamma",
        "lognormal", "cox", "ordinal", "beta", "tweedie", "zero_inflated_poisson" or
        "zero_inflated_negative_binomial". A list ranks several in one table. None follows
        `estimator`; without one it is Gaussian, and refuses a boolean or categorical y.
    criterion : {"aic", "aicc", "bic", "ebic", "qaic", "qaicc"} or float, default="aic"
        In any letter case. A number is the penalty per parameter.
    weight_type : {"frequency", "precision", "sampling"}, default="frequency"
        Whether a sample weight repeats its row, is an inverse variance or a number of trials, or
        is a survey or class-balancing weight of any scale.
    missing : {"error", "drop"}, default="error"
        "drop" fits every candidate on the same rows: those that are complete in y and in each
        column that some candidate uses. `score` drops rows too. `predict` and `transform` do not.
    handle_unknown : {"mean", "error"}, default="mean"
        "mean" gives a level that `fit` did not see the mean effect of its term over the training
        rows, with a warning.
    offset : str or int, default=None
        A column of X, on the link scale, that is in every model with a coefficient of 1.
    random_intercepts : list, default=None
        Columns of X, each a grouping with a normal random intercept in every model.
    groups : list, dict or callable, default=None
        Columns that move together: a label per column, a dict of name to columns, or a function
        of the column name. A column without a label stays a term of its own.
    formula : str, default=None
        The terms of the largest model, such as ``"a * b + np.log(c)"``. An interaction enters only
        with its lower-order terms. It is evaluated as Python, and cannot be used with `groups`.
    always_include : list, default=None
        Terms in every model.
    requires : dict, default=None
        Maps a term to the terms that it needs.
    exclusive : list of lists, default=None
        Sets of terms of which at most one may enter.
    candidates : list of lists, default=None
        The only subsets to compare. `always_include` is added to each.
    min_features : int, default=0
        The fewest terms in a model, forced ones included.
    max_features : int, default=None
        The most terms in a model. None sets a limit only if the largest model would fit any y.
    n_models : int or "all", default=10
        The number of rows in `results_`.
    max_delta : float, default=None
        Keep no model further than this from the best.
    per_size : bool, default=False
        Keep `n_models` for each number of terms.
    parsimony_margin : float, default=0.0
        Select the model with the fewest parameters within this margin of the minimum.
    compute_weights : "auto" or bool, default="auto"
        Whether to compute Akaike weights. "auto" does where that is cheap. True always does, by
        sampling where an exact sum is out of reach.
    weights_over : {"all", "kept"}, default="all"
        Take weights, importance and averages over all candidates, or over the rows of `results_`.
    average : bool, default=False
        Predict with the weighted average of the models. It implies ``compute_weights=True``.
    max_time : float or None, default=60.0
        Seconds after which the best model found is returned, with a warning.
    tol : float, default=0.0
        Stop once the minimum is known to lie within this of the best model found.
    n_jobs : int, default=None
        The number of joblib workers. None is 1, unless `joblib.parallel_config` sets it.
    verbose : int, default=0
        Above 0, show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds sampled weights. Nothing else depends on it.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features_in_,)
        The columns of X that the selected terms use.
    term_names_ : ndarray of str, shape (n_terms,)
        All terms.
    best_terms_ : tuple of str
        The selected terms, in that order.
    family_ : str
        The selected model's family.
    aic_ : float
        Its AIC, whatever the criterion.
    criterion_value_ : float
        Its score by `criterion`.
    log_likelihood_ : float
        Its maximised log-likelihood.
    is_optimal_ : bool
        Whether the minimum is proved.
    optimality_gap_ : float
        How far below the best model found the minimum could lie.
    results_ : dict of ndarray
        The ranked models: `terms`, `family`, `k`, `log_likelihood`, `criterion`, `delta`, `weight`,
        `cumulative_weight`, `evidence`, `r2` and `status`.
    coef_ : ndarray of shape (n_coefficients,) or (n_classes, n_coefficients)
        The slopes of the selected model, or with `average` their full average. They are on the
        link scale: 0 for a term that is left out, and 1 for the offset unless there is a formula.
    intercept_ : float or ndarray of shape (n_classes,)
        Likewise. It is 0 for a model that has none.
    coef_names_ : ndarray of str, shape (n_coefficients,)
        Such as "age" or "region[north]".
    importance_ : ndarray of shape (n_terms,)
        The summed weight of the models that hold each term. NaN without weights.
    importance_error_ : ndarray of shape (n_terms,)
        Its Monte Carlo standard error, which is 0 for exact sums.
    weight_error_ : float
        The relative Monte Carlo standard error of the weights in `results_`.
    max_features_ : int
        The limit on the number of terms that applied.
    variance_, shape_, theta_, precision_, dispersion_, power_, zero_inflation_ : float
        Whichever of these the selected family has.
    c_hat_ : float
        The overdispersion that "qaic" and "qaicc" use.
    thresholds_ : ndarray of shape (n_classes - 1,)
        In the ordinal family, which has them in place of an intercept.
    random_variances_ : dict of str to float
        With `random_intercepts`, each grouping's variance in the selected model.
    random_effects_ : dict of str to dict
        With `random_intercepts`, each grouping's effect for each of its levels.
    classes_ : ndarray of shape (n_classes,)
        For a classifier, the sorted labels.
    estimator_ : estimator
        A clone of `estimator`, penalty included, fitted on the selected columns. It is set only if
        those are the model's design as they stand, and that fit succeeds. `predict` ignores it.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names, if X has text names.

    See Also
    --------
    bootstrap_selection : Repeat the selection on resamples.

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
    classes_: Objects
    _predictor: Predictor

    def __init__(
        self,
        estimator: Any = None,
        *,
        family: str | list[str] | None = None,
        criterion: str | float = "aic",
        weight_type: str = "frequency",
        missing: str = "error",
        handle_unknown: str = "mean",
        offset: str | int | None = None,
        random_intercepts: Any = None,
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
        weights_over: str = "all",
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
        self.missing = missing
        self.handle_unknown = handle_unknown
        self.offset = offset
        self.random_intercepts = random_intercepts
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
        self.weights_over = weights_over
        self.average = average
        self.max_time = max_time
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AICSubsetSelector":
        """Search all candidates.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            A pandas, polars or pyarrow frame may hold text and categorical columns.
        y : array of shape (n_samples,)
            The response. Censored times are a structured array or a frame, with a boolean column
            for the event and a numeric one for the time. Rows are paired with X's by position.
        sample_weight : array of shape (n_samples,), default=None
            Read as `weight_type` says. A weight of 0 leaves its row out.

        Returns
        -------
        self : AICSubsetSelector
            The fitted selector.
        """
        self._forget()  # a fit that fails or is interrupted must not leave an old answer behind
        options = read_options(vars(self))
        control = Control(options.max_time, options.n_jobs, options.verbose)
        try:
            with one_blas_thread():
                data = read_dataset(options, X, y, sample_weight)
                labels = data.table.labels
                if labels and not tables.are_text(labels):
                    validate_data(self, X, skip_check_array=True)  # refuses labels of mixed types
                finished = run(options, data, control)
                state, warnings = fitted_state(finished, kept_clock(control)), [*diagnose(finished)]
            control.report("done", 1.0, best=finished.ranked.ranking.best, gap=finished.ranked.gap)
        finally:
            control.close()
        if labels and tables.are_text(labels):
            state["feature_names_in_"] = np.array(labels, dtype=object)
        dispersions = {f"{name}_": value for name, value in state["_facts"]["dispersions"].items()}
        self.__dict__.update(state, **dispersions)
        self._fit_estimator(data)
        for warning in warnings:
            warn(warning)
        return self

    def transform(self, X: Any) -> Any:
        """Keep the selected columns, and every row.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.

        Returns
        -------
        X : array, sparse matrix or data frame
            In the same kind of container, with the same data types.
        """
        check_is_fitted(self)
        X = X if tables.is_frame(X) else tables.as_matrix(X)
        labels = tables.column_labels(X)
        self._check_columns(X, labels)
        if labels and tables.are_text(labels) and not hasattr(self, "feature_names_in_"):
            X = tables.as_matrix(X)  # its names would contradict `get_feature_names_out`
        if not self.support_.any():
            warn(
                UserWarning(
                    "No term was selected, so no column is left. Pass min_features=1 to keep one."
                )
            )
        output = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        selected = tables.select_columns(X, np.flatnonzero(self.support_))
        return tables.as_pandas(selected) if output == "pandas" else selected

    def predict(self, X: Any) -> Objects:
        """Predict with the selected model, or with the average if `average` is set.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The mean response, the likeliest class, the expected proportion or the risk score.
        """
        return self._predict(self._read(X))

    @available_if(_is_classifier)
    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._mean_response(self._read(X))

    @available_if(_is_classifier)
    def predict_log_proba(self, X: Any) -> Floats:
        """Predict the logarithm of the probability of each class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        blocks = self._blocks(self._read(X))
        return np.concatenate([log_probabilities(self._predictor, block) for block in blocks])

    @available_if(_is_classifier)
    def decision_function(self, X: Any) -> Floats:
        """Predict the log odds of each class against the first.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.

        Returns
        -------
        log_odds : ndarray of shape (n_samples, n_classes)
            With two classes, only that of the second: shape (n_samples,).
        """
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs - logs[:, :1]

    @available_if(lambda selector: _family(selector).is_censored)
    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Predict the probability of no event up to each time, from Breslow's baseline.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.
        times : array of shape (n_times,)
            In the units of the training times.

        Returns
        -------
        survival : ndarray of shape (n_samples, n_times)
            A curve for each row.
        """
        risk, family = self.predict(X), FAMILIES[state_of(self)["family_"]]
        times = np.atleast_1d(np.asarray(times, dtype=float))
        if times.ndim != 1 or not (times >= 0).all():
            raise ValueError("times must be a list of numbers, none of them negative or missing.")
        assert isinstance(family, CensoredFamily) and self._predictor["baseline"] is not None
        return family.survival(self._predictor["baseline"], risk, times)

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "mean") -> Columns:
        """Predict with a standard error and an interval, on the response scale.

        With `average` they include the uncertainty of the selection, and otherwise they ignore it.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.
        level : float, default=0.95
            The coverage of the interval.
        kind : {"mean", "observation"}, default="mean"
            "observation" covers a new response, in the Gaussian and lognormal families.

        Returns
        -------
        table : dict of ndarray
            `estimate`, `std_error`, `lower` and `upper`. For a family of several classes, each has
            a column per class.
        """
        blocks = self._blocks(self._read(X))
        return predict_interval(self._predictor, blocks, level, kind)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions.

        Rows with a weight of 0 are left out. With ``missing="drop"``, so are those that lack y or a
        value that the prediction needs.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With the columns that `fit` saw.
        y : array of shape (n_samples,)
            The response.
        sample_weight : array of shape (n_samples,), default=None
            Of any scale.

        Returns
        -------
        score : float
            Accuracy for class labels, concordance for censored times, and otherwise R² on the
            response scale.
        """
        table, predictor = self._read(X), self._predictor
        family = FAMILIES[state_of(self)["family_"]]
        outcomes = read_outcomes(X, y, sample_weight, table.n_rows, "precision", family.is_censored)
        fixed = [j for j in (predictor["offset"], *dict(predictor["groupings"])) if j is not None]
        table, outcomes, _ = usable_rows(table, outcomes, predictor["inputs"] + fixed, self.missing)
        target, predicted = outcomes.target(), self._predict(table)
        if predictor["is_proportion"]:
            return float(r2_score(target.values, predicted, sample_weight=target.weights.values))
        return family.score(target, predicted)

    def coefficients(
        self,
        kind: str = "best",
        level: float = 0.95,
        exponentiate: bool = False,
        standardize: bool = False,
    ) -> Columns:
        """Tabulate the coefficients, with their errors, intervals and tests.

        Parameters
        ----------
        kind : {"best", "full", "conditional"}, default="best"
            "best" is the selected model, with errors and p-values that ignore the selection.
            "full" averages over all models, and "conditional" over those that hold the term.
        level : float, default=0.95
            The coverage of the intervals.
        exponentiate : bool, default=False
            Give estimates and intervals as odds, rate or hazard ratios.
        standardize : bool, default=False
            Give effects per standard deviation of each numeric column.

        Returns
        -------
        table : dict of ndarray
            `name`, `estimate`, `std_error`, `lower`, `upper`, `statistic` and `p_value`; and
            `class` in a multinomial model.
        """
        return coefficient_table(state_of(self), kind, level, exponentiate, standardize)

    def confidence_set(self, level: float = 0.95) -> Columns:
        """Find the fewest best models whose weights reach `level`.

        Parameters
        ----------
        level : float, default=0.95
            Their summed weight.

        Returns
        -------
        table : dict of ndarray
            The first rows of `results_`.
        """
        return confidence_rows(state_of(self), level)

    def model_table(self) -> dict[str, Any]:
        """Tabulate the kept models with their coefficients, as for a paper.

        Returns
        -------
        table : dict of columns
            One for each term, then `k`, `log_likelihood`, the criterion, `delta` and `weight`.
        """
        return model_table(state_of(self))

    def summary(
        self, max_rows: int = 20, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Write a report.

        Parameters
        ----------
        max_rows : int, default=20
            The most models to list.
        exponentiate, standardize : bool, default=False
            For its table of coefficients, as in `coefficients`.

        Returns
        -------
        summary : Summary
            It prints as text, and has `to_markdown`, `to_latex` and `to_html`.
        """
        return summarise(state_of(self), max_rows, exponentiate, standardize)

    def __getattr__(self, name: str) -> Any:
        advice = f" {BINARY_ADVICE}" if name in _FOR_CLASSIFIERS else ""
        raise AttributeError(
            f"This {type(self).__name__!r} has no attribute {name!r}.{advice}", name=name, obj=self
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(state))

    def __sklearn_is_fitted__(self) -> bool:
        return "support_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, family = super().__sklearn_tags__(), _family(self)
        tags.input_tags.sparse = tags.target_tags.required = True
        # The only tag that lets `fit` refuse NaN while `predict` ignores it in a dropped column.
        tags.no_validation = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.target_tags.positive_only = family.is_positive
        if family.is_classifier:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(
                multi_class=family.is_multi_class, poor_score=not family.has_intercept
            )
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _get_support_mask(self) -> Flags:
        return state_of(self)["support_"]

    def _forget(self) -> None:
        for name in [*vars(self)]:
            if name.endswith("_") or name in Fitted.__annotations__:
                delattr(self, name)

    def _fit_estimator(self, data: Dataset) -> None:
        """Only where the selected columns, as they stand, are the selected model's design."""
        coding, response = data.design.coding, data.response
        if self.estimator is None or response.is_proportion:
            return
        if data.offset is not None or data.groupings:
            return
        columns = np.flatnonzero(self.support_).tolist()
        if not columns or coding["formula"] is not None or coding["levels"].keys() & columns:
            return
        values, classes = response.values, response.classes
        y = values.copy() if classes is None else classes[values.astype(int)]
        options = {"sample_weight": data.weights.values.copy()} if data.weights.are_given else {}
        X = data.table.copy_of(columns, get_tags(self.estimator).input_tags.sparse)
        with silence(), suppress(Exception):  # no result depends on it
            self.estimator_ = clone(self.estimator).fit(X, y, **options)

    def _check_columns(self, X: Any, labels: list[Any] | None) -> None:
        if labels is None or labels != self._predictor["labels"]:
            validate_data(self, X, skip_check_array=True, reset=False)
            tables.check_labels(labels, self._predictor["labels"])

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        table = Table(X)
        self._check_columns(table.checked, table.labels)
        return table

    def _blocks(self, table: Table) -> Iterator[Block]:
        return read_blocks(self._predictor, table, self.handle_unknown)

    def _mean_response(self, table: Table) -> Floats:
        return np.concatenate(
            [mean_response(self._predictor, block) for block in self._blocks(table)]
        )

    def _predict(self, table: Table) -> Objects:
        means = self._mean_response(table)
        if means.shape[1] == 1 or self._predictor["is_proportion"]:
            return means[:, -1]
        return self.classes_[means.argmax(axis=1)]
