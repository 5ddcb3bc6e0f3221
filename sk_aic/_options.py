"""Checks the selector's parameters, and works out which model they describe."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
)

from sk_aic._criteria import LABELS, QUASI
from sk_aic._fitters.base import CLASSES, DENSITIES, FAMILIES

_INTEGER = (int, np.integer)
_NUMBER = (float, np.floating, *_INTEGER)


class ModelChoice(NamedTuple):
    families: list[str]  # "multinomial" becomes "binomial" if y turns out to have two classes
    intercept: bool
    refit: bool  # whether the estimator is cloned for every subset


def check_parameters(selector: Any) -> None:
    for name, kind, lowest, others in (
        ("criterion", _NUMBER, 0, tuple(LABELS)),
        ("weight_type", None, 0, ("frequency", "precision")),
        ("min_features", _INTEGER, 0, ()),
        ("max_features", _INTEGER, 0, (None,)),
        ("n_models", _INTEGER, 1, ("all",)),
        ("max_delta", _NUMBER, 0, (None, np.inf)),
        ("per_size", None, 0, (False, True)),
        ("parsimony_margin", _NUMBER, 0, ()),
        ("compute_weights", None, 0, ("auto", False, True)),
        ("average", None, 0, (False, True)),
        ("max_time", _NUMBER, 0, (None, np.inf)),
        ("tol", _NUMBER, 0, ()),
        ("verbose", _INTEGER, 0, (False, True)),
    ):
        _check(name, getattr(selector, name), kind, lowest, others)
    if selector.n_jobs is not None and (
        not isinstance(selector.n_jobs, _INTEGER) or not selector.n_jobs
    ):
        raise ValueError(
            f"n_jobs must be None or an integer other than 0, not {selector.n_jobs!r}."
        )
    if not isinstance(selector.random_state, np.random.RandomState):
        _check("random_state", selector.random_state, _INTEGER, 0, (None,))
    if not isinstance(selector.formula, (str, type(None))):
        raise ValueError(f"formula must be a string, such as 'a * b', not {selector.formula!r}.")
    if not isinstance(selector.requires, (Mapping, type(None))):
        raise ValueError(f"requires must be a dict of term to terms, not {selector.requires!r}.")
    if selector.formula is not None and selector.groups is not None:
        raise ValueError("formula and groups both define the terms. Pass only one of them.")
    if selector.average and not selector.compute_weights:
        raise ValueError("average=True needs Akaike weights, but compute_weights=False.")
    if selector.max_features is not None and selector.min_features > selector.max_features:
        raise ValueError(
            f"min_features={selector.min_features} is above max_features={selector.max_features}."
        )


def choose_model(selector: Any) -> ModelChoice:
    estimator, named = selector.estimator, _named_families(selector.family)
    implied = implied_families(estimator)
    if isinstance(estimator, type):
        raise ValueError(f"estimator must be an instance. Pass {estimator.__name__}().")
    refit = estimator is not None and not implied
    if refit and not (hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)):
        raise ValueError(
            f"estimator={estimator!r} is not supported: AIC needs linear coefficients and a "
            "likelihood. Pass a linear regressor or LogisticRegression()."
        )
    if getattr(estimator, "class_weight", None) is not None:
        raise ValueError(
            "estimator has a class_weight, which is no part of a likelihood. Remove it."
        )
    implied = implied or ["gaussian"]
    if estimator is not None and not set(named) <= set(implied):
        raise ValueError(f"family={selector.family!r} conflicts with estimator={estimator!r}.")
    families = named or implied[:1]
    _check_comparable(families, selector.criterion)
    return ModelChoice(families, bool(getattr(estimator, "fit_intercept", True)), refit)


def implied_families(estimator: Any) -> list[str]:
    if isinstance(estimator, LogisticRegression):
        return ["multinomial", "binomial"]
    if isinstance(estimator, PoissonRegressor):
        return ["poisson"]
    if isinstance(estimator, GammaRegressor):
        return ["gamma"]
    return ["gaussian"] if type(estimator) is LinearRegression and not estimator.positive else []


def declared_family(selector: Any) -> Any:
    """The first family, for tags, which must work on parameters that have not been checked."""
    family = selector.family
    if isinstance(family, (list, tuple)):
        family = family[0] if family else None
    return family if isinstance(family, str) else [*implied_families(selector.estimator), None][0]


def _named_families(family: Any) -> list[str]:
    if family is None:
        return []
    families = list(family) if isinstance(family, (list, tuple)) else [family]
    if not families or not all(isinstance(name, str) and name in FAMILIES for name in families):
        raise ValueError(f"family must be one of {FAMILIES} or a list of them, not {family!r}.")
    return list(dict.fromkeys(families))


def _check_comparable(families: list[str], criterion: Any) -> None:
    if len({family in DENSITIES for family in families}) > 1:
        raise ValueError(
            f"family={families!r} mixes probabilities with densities, whose likelihoods are not "
            "on one scale. Compare count families with each other, and continuous ones likewise."
        )
    if len(families) > 1 and any(family in CLASSES for family in families):
        raise ValueError(f"family={families!r}: a family for class labels must stand alone.")
    if criterion in QUASI and families not in (["poisson"], ["binomial"], ["multinomial"]):
        raise ValueError(
            f"criterion={criterion!r} corrects for overdispersion, so it needs the one family "
            f'"poisson" or "binomial", not {families!r}.'
        )


def _check(name: str, value: Any, kind: Any, lowest: int, others: tuple[Any, ...]) -> None:
    is_flag = type(value) in (bool, np.bool_)
    if kind and isinstance(value, kind) and not is_flag and lowest <= value < np.inf:
        return
    if (is_flag or value is None or isinstance(value, (str, float))) and value in others:
        return
    allowed = [repr(other) for other in others if other != np.inf]
    if kind:
        allowed.append(f"{'an integer' if kind is _INTEGER else 'a number'} of at least {lowest}")
    choices = " or ".join(filter(None, [", ".join(allowed[:-1]), allowed[-1]]))
    raise ValueError(f"{name} must be {choices}, not {value!r}.")
