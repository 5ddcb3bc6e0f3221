"""Tables drawn from a fitted selector's stored state."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

KINDS = ("best", "full", "conditional")


def require_weights(selector: Any, wanted: str) -> None:
    if selector._facts["weights"] is None:
        raise ValueError(
            f"{wanted} needs Akaike weights, which were not computed for this fit. Pass "
            "compute_weights=True, with enough max_time."
        )


def coefficient_table(selector: Any, kind: str, level: float) -> dict[str, np.ndarray]:
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    _check_level(level)
    if kind != "best":
        require_weights(selector, f"coefficients({kind!r})")
    stored, tail = selector._coefficients[kind], (1 + level) / 2
    quantile = ndtri(tail) if stored["df"] == np.inf else stdtrit(stored["df"], tail)
    estimate, std_error = stored["estimate"].flatten(), stored["std_error"].flatten()
    table = {
        "name": np.tile(stored["name"], len(stored["estimate"])),
        "estimate": estimate,
        "std_error": std_error,
        "lower": estimate - quantile * std_error,
        "upper": estimate + quantile * std_error,
    }
    if selector.family_ == "multinomial":
        table["class"] = np.repeat(selector.classes_[1:], len(stored["name"]))
    return table


def coefficient_labels(table: dict[str, np.ndarray]) -> list[str]:
    if "class" not in table:
        return list(table["name"])
    return [f"{label}: {name}" for label, name in zip(table["class"], table["name"], strict=True)]


def confidence_rows(selector: Any, level: float) -> dict[str, np.ndarray]:
    _check_level(level)
    require_weights(selector, "confidence_set")
    held = selector.results_["cumulative_weight"][: selector._facts["n_contiguous"]]
    count = int(np.searchsorted(held, level - 1e-12)) + 1
    if count > len(held):
        raise ValueError(
            f"The best {len(held)} models hold a weight of {held[-1]:.3g}, short of {level}. "
            "Fit again with a larger n_models (and max_delta, if set)."
        )
    return {name: column[:count].copy() for name, column in selector.results_.items()}


def format_weights(weights: np.ndarray) -> list[str]:
    """Among very many candidates, even the best weight rounds to zero in three decimals."""
    layout = ".3f" if weights[0] >= 0.01 else ".1e"
    return [format(weight, layout) for weight in weights]


def check_count(count: Any, name: str) -> None:
    if not (isinstance(count, Integral) and int(count) > 0):
        raise ValueError(f"{name} must be a positive integer, not {count!r}.")


def _check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) <= 1):
        raise ValueError(f"level must be a probability, such as 0.95, not {level!r}.")
