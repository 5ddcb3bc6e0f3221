"""The selector as a citizen of scikit-learn."""

import inspect
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sk_aic import AICSubsetSelector

BEST = ["sex", "bmi", "bp", "s1", "s2", "s5"]


@pytest.fixture
def diabetes():
    return load_diabetes(return_X_y=True, as_frame=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks(
    [
        AICSubsetSelector(),
        AICSubsetSelector(LogisticRegression()),
        AICSubsetSelector(PoissonRegressor()),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


class Validating(AICSubsetSelector):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.no_validation = False
        return tags


def checks_of(estimator):
    pairs = estimator_checks.estimator_checks_generator(estimator)
    return {getattr(check, "func", check).__name__: check for _, check in pairs}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", [None, LogisticRegression(), PoissonRegressor()])
def test_the_checks_that_no_validation_turns_off(estimator):
    """All but the one that wants NaN refused in a column that `predict` never reads."""
    checks = checks_of(Validating(estimator))
    names = checks.keys() - checks_of(AICSubsetSelector(estimator)).keys()
    for name in names - {"check_estimators_nan_inf"} | {"check_n_features_in_after_fitting"}:
        checks[name](Validating(estimator))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_checks_of_names_and_output(check):
    check("AICSubsetSelector", Validating(min_features=1))


def test_in_a_pipeline_it_passes_on_the_selected_columns(diabetes):
    X, y = diabetes
    pipeline = make_pipeline(StandardScaler(), AICSubsetSelector(), LinearRegression()).fit(X, y)
    assert list(pipeline[:-1].get_feature_names_out()) == BEST
    assert_allclose(pipeline.predict(X), AICSubsetSelector().fit(X, y).predict(X))


def test_in_a_column_transformer(diabetes):
    X, y = diabetes
    steps = [("aic", AICSubsetSelector(), ["age", "bmi", "s5"]), ("rest", "passthrough", ["s6"])]
    output = ColumnTransformer(steps).set_output(transform="pandas").fit_transform(X, y)
    assert list(output.columns) == ["aic__bmi", "aic__s5", "rest__s6"]


def test_cross_validation_selects_anew_in_each_fold(diabetes):
    X, y = diabetes
    expected = []
    for train, test in KFold(3).split(X):
        kept = X.loc[:, AICSubsetSelector().fit(X.iloc[train], y[train]).support_]
        model = LinearRegression().fit(kept.iloc[train], y[train])
        expected.append(model.score(kept.iloc[test], y[test]))
    assert_allclose(cross_val_score(AICSubsetSelector(), X, y, cv=3), expected)


@pytest.mark.filterwarnings("ignore:Separation")
def test_cross_validation_stratifies_a_classifier():
    X, y = load_iris(return_X_y=True)  # sorted by class: plain folds would score 0
    selector = AICSubsetSelector(LogisticRegression())
    assert is_classifier(selector) and is_regressor(AICSubsetSelector())
    assert cross_val_score(selector, X, y, cv=3).min() > 0.85
    assert cross_val_score(selector, X, y, cv=3, scoring="roc_auc_ovr").min() > 0.9


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    ("family", "n_classes"),
    [("binomial", 2), ("multinomial", 2), ("multinomial", 3), ("ordinal", 3)],
)
def test_log_probabilities_and_decisions_agree_with_probabilities(
    diabetes, family, n_classes, average
):
    X, y = diabetes[0][["bmi", "s5"]], pd.qcut(diabetes[1], n_classes, labels=False)
    selector = AICSubsetSelector(family=family, average=average).fit(X, y)
    logs, decisions = np.log(selector.predict_proba(X)), selector.decision_function(X)
    assert_allclose(selector.predict_log_proba(X), logs)
    assert_allclose(decisions, logs[:, 1] - logs[:, 0] if n_classes == 2 else logs - logs[:, :1])
    assert np.isfinite(selector.predict_log_proba(X * 1e4)).all()  # the probabilities underflow


class Failing(LogisticRegression):
    def fit(self, X, y):
        raise RuntimeError


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("estimator", "is_fitted"),
    [(LogisticRegression(max_iter=1), True), (LogisticRegression(C=-1), False), (Failing(), False)],
)
def test_trouble_with_estimator_does_not_undo_the_search(diabetes, estimator, is_fitted):
    X, y = diabetes[0], diabetes[1] > 140
    selector = AICSubsetSelector(estimator).fit(X, y)
    assert selector.aic_ == AICSubsetSelector(family="binomial").fit(X, y).aic_
    assert hasattr(selector, "estimator_") == is_fitted


def test_every_parameter_and_method_is_documented():
    for name in AICSubsetSelector().get_params():
        assert re.search(rf"^ *(\w+, )?{name}(, \w+)? : ", AICSubsetSelector.__doc__, re.MULTILINE)
    for name in (name for name in vars(AICSubsetSelector) if not name.startswith(("_", "set_"))):
        method = getattr(AICSubsetSelector, name)
        assert "Returns\n" in method.__doc__, name
        for parameter in list(inspect.signature(method).parameters)[1:]:
            assert re.search(rf"\b{parameter}(, \w+)? : ", method.__doc__), (name, parameter)


def test_grid_search(diabetes):
    grid = {"max_features": [0, 3], "estimator__fit_intercept": [False, True]}
    search = GridSearchCV(AICSubsetSelector(LinearRegression()), grid, cv=3).fit(*diabetes)
    assert search.best_params_ == {"max_features": 3, "estimator__fit_intercept": True}
    assert search.best_estimator_.best_terms_ == ("bmi", "bp", "s5")


def test_clone_forgets_and_pickle_remembers(diabetes):
    X, y = diabetes
    selector = AICSubsetSelector(always_include=["age"], groups={"s": ["s1", "s2"]}).fit(X, y)
    assert clone(selector).get_params() == selector.get_params()
    with pytest.raises(NotFittedError):
        clone(selector).predict(X)
    restored = pickle.loads(pickle.dumps(selector))
    assert_array_equal(restored.predict(X), selector.predict(X))
    assert str(restored.summary()) == str(selector.summary())


@pytest.mark.parametrize(
    "options", [{}, {"family": "poisson"}, {"formula": "a * b + bs(b, df=4)"}, {"average": True}]
)
def test_a_fitted_selector_holds_no_training_rows(options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(["u", "v"], 20_000), "b": rng.normal(size=20_000)})
    selector = AICSubsetSelector(**options).fit(X, rng.poisson(np.exp(X.b / 3)))
    assert len(pickle.dumps(selector)) < 15_000


@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_set_output(diabetes, output, kind, make):
    X, y = make(diabetes[0].to_dict("list")), diabetes[1]
    selected = AICSubsetSelector().set_output(transform=output).fit_transform(X, y)
    assert isinstance(selected, kind) and list(selected.columns) == BEST
    assert_array_equal(selected.to_numpy(), diabetes[0][BEST])


@pytest.mark.parametrize(
    "options",
    [{}, {"family": "lognormal"}, {"family": "poisson"}, {"estimator": Ridge(copy_X=False)}],
)
@pytest.mark.parametrize("make", [np.array, np.asfortranarray, sparse.csr_array, pd.DataFrame])
def test_the_callers_data_is_unchanged(options, make):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 3)) + 1
    y, weights = 1.0 + rng.poisson(np.exp(values[:, 0])), rng.integers(1, 3, 40).astype(float)
    X, before = make(values.copy()), (y.copy(), weights.copy())
    selector = AICSubsetSelector(min_features=3, **options).fit(X, y, weights)
    selector.predict(X)
    selector.transform(X)
    assert_array_equal(X.toarray() if sparse.issparse(X) else X, values)
    assert_array_equal((y, weights), before)


def test_a_failed_fit_leaves_no_old_answer(diabetes):
    X, y = diabetes
    selector = AICSubsetSelector().fit(X, y)
    with pytest.raises(ValueError, match="inconsistent"):
        selector.fit(X, y[:5])
    with pytest.raises(NotFittedError):
        selector.predict(X)
