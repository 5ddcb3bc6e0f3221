"""Tables drawn from a fitted selector's stored state."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from sk_aic._families import FAMILIES
from sk_aic._linalg.regression import batches, regress, spread
from sk_aic._results.state import Fitted, Kept, needs_refit, unpack
from sk_aic._types import Columns, Flags, Floats

KINDS = ("best", "full", "conditional")
AMBIGUOUS = "(!)"  # marks an average
_ROUNDING = 1e-12  # of a sum of weights
_LEAST_P_VALUE = 1e-300  # a smaller one may have underflowed to 0
WEIGHTS_ADVICE = 'compute_weights=True, or weights_over="kept" for weights over results_ alone'


def require_weights(fitted: Fitted, wanted: str) -> None:
    if fitted["_facts"]["weights"] is None:
        raise ValueError(
            f"{wanted} needs Akaike weights, which were not computed for this fit. With enough "
            f"max_time, pass {WEIGHTS_ADVICE}."
        )


def coefficient_table(
    fitted: Fitted,
    kind: str,
    level: float = 0.95,
    exponentiate: bool = False,
    standardize: bool = False,
) -> Columns:
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    if kind != "best":
        require_weights(fitted, f"coefficients({kind!r})")
    stored, ambiguous = fitted["_coefficients"][kind], fitted["_facts"]["ambiguous"]
    n_predictors, count = stored["estimate"].shape
    units = _deviations(fitted)[stored["column"]] if standardize else 1.0
    estimate = (stored["estimate"] * units).ravel()
    std_error = (stored["std_error"] * units).ravel()
    shown, df = _exponential(fitted) if exponentiate else np.asarray, stored["df"]
    with np.errstate(all="ignore"):
        statistic, half = estimate / std_error, quantile(level, df) * std_error
        tail = ndtr(-np.abs(statistic)) if df == np.inf else stdtr(df, -np.abs(statistic))
        table = {
            "name": np.tile(stored["name"], n_predictors),
            "estimate": shown(estimate),
            "std_error": std_error,
            "lower": shown(estimate - half),
            "upper": shown(estimate + half),
            "statistic": statistic,
            "p_value": 2 * tail,
        }
    if n_predictors > 1:
        table["class"] = np.repeat(fitted["classes_"][1:], count)
    if kind != "best" and ambiguous:
        table["is_ambiguous"] = np.tile(np.isin(stored["column"], ambiguous), n_predictors)
    return table


def coefficient_labels(table: Columns) -> list[str]:
    if "class" not in table:
        return list(table["name"])
    return [f"{label}: {name}" for label, name in zip(table["class"], table["name"], strict=True)]


def are_slopes(fitted: Fitted, kind: str) -> Flags:
    """Per row of its `coefficient_table`."""
    stored = fitted["_coefficients"][kind]
    return np.tile(stored["column"] >= 0, len(stored["estimate"]))


def confidence_rows(fitted: Fitted, level: float) -> Columns:
    _check_level(level)
    require_weights(fitted, "confidence_set")
    held = fitted["results_"]["cumulative_weight"]
    if fitted["_facts"]["weights"] != "kept":
        held = held[: fitted["_facts"]["n_contiguous"]]
    count = int(np.searchsorted(held, level - _ROUNDING)) + 1
    if count > len(held):
        raise ValueError(
            f"The best {len(held)} models hold a weight of {held[-1]:.3g}, short of {level}. "
            "Fit again with a larger n_models (and max_delta, if set)."
        )
    return {name: column[:count].copy() for name, column in fitted["results_"].items()}


def model_table(fitted: Fitted) -> dict[str, Any]:
    """Text comes as lists, which every data frame library takes."""
    kept, results, facts = fitted["_kept"], fitted["results_"], fitted["_facts"]
    if kept is None and facts["deviations"] is None:
        raise needs_refit("model_table")
    if kept is None:
        raise ValueError(
            "max_time ran out before the kept models' coefficients were estimated. Raise it."
        )
    statistics = dict[str, Any]()
    if len(facts["families"]) > 1:
        statistics["family"] = results["family"].tolist()
    for name in ("k", "log_likelihood", "criterion", "delta", "weight"):
        statistics[facts["criterion"] if name == "criterion" else name] = results[name].copy()
    members, table, names = members_of(fitted), dict[str, Any](), fitted["term_names_"]
    slopes, taken = iter(_slopes(kept, members).T), {*statistics, *names}
    for name, holds, is_single in zip(names, members.T, kept["is_single"], strict=True):
        heading = name
        while heading in (statistics if heading == name else taken):
            heading += " (term)"
        if is_single:
            table[heading] = np.where(holds, next(slopes), np.nan)
        else:
            table[heading] = ["+" if held else None for held in holds]
    return table | statistics


def members_of(fitted: Fitted, most: int | None = None) -> Flags:
    """The first rows of `results_` × terms."""
    subsets = fitted["results_"]["terms"][:most]
    places = {name: term for term, name in enumerate(fitted["term_names_"])}
    members = np.zeros((len(subsets), len(places)), dtype=bool)
    rows = np.repeat(np.arange(len(subsets)), [*map(len, subsets)])
    members[rows, [places[name] for terms in subsets for name in terms]] = True
    return members


def quantile(level: float, df: float) -> float:
    """The half-width of an interval, in standard errors."""
    _check_level(level)
    return float(ndtri((1 + level) / 2) if df == np.inf else stdtrit(df, (1 + level) / 2))


def format_weights(weights: Floats) -> list[str]:
    """Among very many candidates, even the best weight rounds to zero in three decimals."""
    layout = ".3f" if weights[0] >= 0.01 else ".1e"
    return [format(weight, layout) for weight in weights]


def format_p_value(p_value: float, digits: int = 3) -> str:
    if np.isnan(p_value):
        return "n/a"
    return f"<{_LEAST_P_VALUE:g}" if p_value < _LEAST_P_VALUE else f"{p_value:.{digits}g}"


def _slopes(kept: Kept, members: Flags) -> Floats:
    values, units, owner = unpack(kept["values"]), kept["units"], kept["owner"]
    if units is None or owner is None:
        return values
    active = members[:, owner]
    fits = (regress(values, active[span]) for span in batches(values, active))
    slopes = np.vstack([spread(fit.slopes, fit.order, len(owner) + 1)[:, :-1] for fit in fits])
    return (slopes * units)[:, kept["is_single"][owner]]


def _deviations(fitted: Fitted) -> Floats:
    """With a last one for the intercept."""
    if fitted["_facts"]["deviations"] is None:
        raise needs_refit("standardize")
    return np.append(fitted["_facts"]["deviations"], 1.0)


def _exponential(fitted: Fitted) -> Any:
    if not FAMILIES[fitted["family_"]].ratio:
        raise ValueError(
            f"exponentiate gives ratios, and the coefficients of family={fitted['family_']!r} are "
            "differences."
        )
    return np.exp


def _check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) <= 1):
        raise ValueError(f"level must be a probability, such as 0.95, not {level!r}.")
