"""The selector's parameters: checked, frozen and typed."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

from sk_aic._criteria import LABELS, QUASI
from sk_aic._families import DEFAULT, FAMILIES
from sk_aic._families.base import Family
from sk_aic._words import listing

_INTEGER = (int, np.integer)
_NUMBER = (float, np.floating, *_INTEGER)
# Per parameter: its numeric types, their lowest value, and the other values that it takes.
_DOMAINS: dict[str, tuple[Any, int, tuple[Any, ...]]] = {
    "criterion": (_NUMBER, 0, tuple(LABELS)),
    "weight_type": (None, 0, ("frequency", "precision", "sampling")),
    "missing": (None, 0, ("error", "drop")),
    "handle_unknown": (None, 0, ("mean", "error")),
    "min_features": (_INTEGER, 0, ()),
    "max_features": (_INTEGER, 0, (None,)),
    "n_models": (_INTEGER, 1, ("all",)),
    "max_delta": (_NUMBER, 0, (None, np.inf)),
    "per_size": (None, 0, (False, True)),
    "parsimony_margin": (_NUMBER, 0, ()),
    "compute_weights": (None, 0, ("auto", False, True)),
    "weights_over": (None, 0, ("all", "kept")),
    "average": (None, 0, (False, True)),
    "max_time": (_NUMBER, 0, (None, np.inf)),
    "tol": (_NUMBER, 0, ()),
    "verbose": (_INTEGER, 0, (False, True)),
}

Reference = str | int  # a column or a term


@dataclass(frozen=True)
class Options:
    """The parameters that are `Any` name columns or terms, and are checked against the data."""

    families: tuple[Family, ...]
    is_family_named: bool  # by `family` or by `estimator`
    intercept: bool
    estimator: Any
    refits: bool  # whether the estimator is cloned for every subset
    criterion: str | float
    weight_type: str
    missing: str
    offset: Reference | None
    random_intercepts: Any
    groups: Any
    formula: str | None
    always_include: Any
    requires: Mapping[Any, Any] | None
    exclusive: Any
    candidates: Any
    min_features: int
    max_features: int | None
    n_models: int | Literal["all"]
    max_delta: float  # infinite for None, as is `max_time`
    per_size: bool
    parsimony_margin: float
    compute_weights: bool | Literal["auto"]
    weights_over: str
    average: bool
    max_time: float
    tol: float
    n_jobs: int | None
    verbose: int
    random_state: Any

    @property
    def insists_on_weights(self) -> bool:
        return bool(self.average or (self.compute_weights and self.compute_weights != "auto"))


_FIELDS = fields(Options)


def read_options(parameters: Mapping[str, Any]) -> Options:
    values = dict(parameters)
    if isinstance(values["criterion"], str) and values["criterion"].lower() in LABELS:
        values["criterion"] = values["criterion"].lower()
    for name, domain in _DOMAINS.items():
        check_value(name, values[name], *domain)
    _check_the_rest(values)
    for name in ("min_features", "max_features", "n_models", "criterion"):
        if isinstance(values[name], np.generic):  # a narrow type would overflow
            values[name] = values[name].item()
    for name in ("max_delta", "max_time", "tol", "parsimony_margin"):
        values[name] = np.inf if values[name] is None else float(values[name])
    if isinstance(values["random_intercepts"], Sized) and len(values["random_intercepts"]) == 0:
        values["random_intercepts"] = None
    estimator = values["estimator"]
    values["families"], values["refits"] = _choose_families(values["family"], estimator)
    if values["refits"] and values["random_intercepts"] is not None:
        raise ValueError(
            f"random_intercepts cannot be given to estimator={estimator!r}, which is refitted on "
            "every subset. Leave estimator out."
        )
    values["is_family_named"] = values["family"] is not None or estimator is not None
    values["intercept"] = bool(getattr(estimator, "fit_intercept", True))
    return Options(**{field.name: values[field.name] for field in _FIELDS})


def declared_family(family: Any, estimator: Any) -> Family:
    """The first one, for tags, which must work on parameters that have not been checked."""
    name = family[0] if isinstance(family, (list, tuple)) and family else family
    if isinstance(name, str):
        return FAMILIES.get(name, DEFAULT)
    try:
        return _implied_family(estimator) or DEFAULT
    except (TypeError, ValueError):
        return DEFAULT


def check_combinations(options: Options, families: tuple[Family, ...]) -> None:
    """Refuse what has no meaning for the families that y has turned out to need."""
    for family in families:
        for is_refused, what, ability in (
            (options.criterion in QUASI, f"criterion={options.criterion!r}", "is_overdispersible"),
            (options.offset is not None, "offset", "takes_offset"),
            (options.weight_type == "precision", 'weight_type="precision"', "takes_precisions"),
            (options.random_intercepts is not None, "random_intercepts", "takes_random_intercepts"),
        ):
            if is_refused and not getattr(family, ability):
                able = [name for name, other in FAMILIES.items() if getattr(other, ability)]
                raise ValueError(
                    f"{what} is not defined for family={family.name!r}. It needs one of "
                    f"{listing(able, None)}."
                )


def check_value(name: str, value: Any, kind: Any, lowest: int, others: tuple[Any, ...]) -> None:
    is_flag = type(value) in (bool, np.bool_)
    if kind and isinstance(value, kind) and not is_flag and lowest <= value < np.inf:
        return
    is_comparable = is_flag or value is None or isinstance(value, (str, float, np.floating))
    if is_comparable and value in others:
        return
    allowed = [repr(other) for other in others if other != np.inf]
    if kind:
        allowed.append(f"{'an integer' if kind is _INTEGER else 'a number'} of at least {lowest}")
    choices = " or ".join(filter(None, [", ".join(allowed[:-1]), allowed[-1]]))
    raise ValueError(f"{name} must be {choices}, not {value!r}.")


def check_count(count: Any, name: str) -> None:
    check_value(name, count, _INTEGER, 1, ())


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, _INTEGER) or not n_jobs):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")


def _check_the_rest(values: dict[str, Any]) -> None:
    formula, requires = values["formula"], values["requires"]
    check_jobs(values["n_jobs"])
    if not isinstance(values["random_state"], np.random.RandomState):
        check_value("random_state", values["random_state"], _INTEGER, 0, (None,))
    if not isinstance(formula, (str, type(None))):
        raise ValueError(f"formula must be a string, such as 'a * b', not {formula!r}.")
    if not isinstance(requires, (Mapping, type(None))):
        raise ValueError(f"requires must be a dict of term to terms, not {requires!r}.")
    if np.iterable(values["offset"]) and not isinstance(values["offset"], str):
        raise ValueError(
            "offset must be the name or the index of a column of X, not an array. Add the values "
            "to X as a column, so that they follow the rows through cross-validation and predict."
        )
    if formula is not None and values["groups"] is not None:
        raise ValueError("formula and groups both define the terms. Pass only one of them.")
    if values["average"] and not values["compute_weights"]:
        raise ValueError("average=True needs Akaike weights, but compute_weights=False.")
    fewest, most = values["min_features"], values["max_features"]
    if most is not None and fewest > most:
        raise ValueError(f"min_features={fewest} is above max_features={most}.")


def _choose_families(family: Any, estimator: Any) -> tuple[tuple[Family, ...], bool]:
    """With whether the estimator must be refitted."""
    named = _named_families(family)
    if estimator is None:
        return named or (DEFAULT,), False
    implied = _implied_family(estimator)
    _check_estimator(estimator, implied is None)
    own = implied or DEFAULT
    if any(other.name not in (own.name, *own.special_cases) for other in named):
        raise ValueError(f"family={family!r} conflicts with estimator={estimator!r}.")
    return tuple(own if own.constants() else other for other in named) or (own,), implied is None


def _implied_family(estimator: Any) -> Family | None:
    if estimator is None:
        return None
    return next(filter(None, (family.named_by(estimator) for family in FAMILIES.values())), None)


def _check_estimator(estimator: Any, refits: bool) -> None:
    if isinstance(estimator, type):
        raise ValueError(f"estimator must be an instance. Pass {estimator.__name__}().")
    if isinstance(estimator, Pipeline):
        raise ValueError(
            "estimator cannot be a Pipeline. Put the selector inside it instead, as in "
            "make_pipeline(StandardScaler(), AICSubsetSelector(LinearRegression()))."
        )
    if refits and not (hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)):
        raise ValueError(
            f"estimator={estimator!r} is not supported: AIC needs linear coefficients and a "
            "likelihood. Pass a linear regressor or LogisticRegression()."
        )
    if getattr(estimator, "class_weight", None) is not None:
        raise ValueError(
            "estimator has a class_weight, which is no part of a likelihood. Remove it, and to "
            'balance classes pass weight_type="sampling" with '
            'sample_weight=compute_sample_weight("balanced", y).'
        )


def _named_families(family: Any) -> tuple[Family, ...]:
    if family is None:
        return ()
    names = list(family) if isinstance(family, (list, tuple)) else [family]
    if not names or not all(isinstance(name, str) and name in FAMILIES for name in names):
        raise ValueError(
            f"family must be one of {tuple(FAMILIES)} or a list of them, not {family!r}."
        )
    families = tuple(FAMILIES[name] for name in dict.fromkeys(names))
    if len(families) > 1 and (alone := [other.name for other in families if not other.measure]):
        raise ValueError(
            f"family={family!r}: {alone[0]!r} must stand alone, as its likelihood is on no other "
            "family's scale."
        )
    if len({other.measure for other in families}) > 1:
        raise ValueError(
            f"family={family!r} mixes probabilities with densities, whose likelihoods are not "
            "on one scale. Compare count families with each other, and continuous ones likewise."
        )
    return families
