"""Checks y and the sample weights against what each family can describe."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from sk_aic._design.table import is_missing, precision_of
from sk_aic._limits import MAX_CLASSES
from sk_aic._types import Floats

_COUNTS = ("poisson", "negative_binomial")


class Response(NamedTuple):
    values: Floats  # class numbers, for labels
    epsilon: float  # the relative precision that they were stored with
    classes: np.ndarray | None = None
    is_proportion: bool = False
    has_fractional_counts: bool = False


def read_weights(sample_weight: Any, weight_type: str, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers, one for each row: {error}") from None
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {n_rows} rows.")
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight must hold at least one weight that is not zero.")
    if weight_type == "precision":
        return weights
    counts = weights.round()
    if not _is_whole(weights) or np.count_nonzero(counts) < np.count_nonzero(weights):
        raise ValueError(
            'sample_weight has values that are not whole numbers, but weight_type="frequency" '
            "counts repeated rows and takes their sum as n. For inverse variances, pass "
            'weight_type="precision".'
        )
    return counts


def read_target(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("AICSubsetSelector requires y to be passed, but the target y is None.")
    y = np.ma.filled(y.astype(float), np.nan) if isinstance(y, np.ma.MaskedArray) else np.asarray(y)
    if y.ndim == 2 and y.shape[1] != 1:
        raise ValueError(
            f"y should be a 1d array, but has {y.shape[1]} columns. Pass one target at a time; for "
            'successes and failures, pass the proportion, with family="binomial", '
            'weight_type="precision" and the trials as sample_weight.'
        )
    if y.ndim != 1 or y.dtype.kind == "c":
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
    return y


def read_numbers(y: np.ndarray, families: list[str], allow_fractions: bool) -> Response:
    """`allow_fractions` lets counts be fractional, as scikit-learn's `PoissonRegressor` does."""
    _check_complete(y)
    if y.dtype.kind in "USmM" or (y.dtype == object and any(isinstance(v, str) for v in y)):
        raise ValueError(
            f"y holds text or dates, such as {str(y[0])!r}, but family={families[0]!r} needs "
            'numbers. For class labels, pass family="binomial" or family="multinomial".'
        )
    values = np.asarray(y, dtype=float)
    for family in families:
        if problem := _impossible(values, family):
            raise ValueError(f"family={family!r} cannot describe y, which {problem}")
    if families[0] not in _COUNTS:
        return Response(values, precision_of(y.dtype))
    if _is_whole(values):
        return Response(values.round(), precision_of(y.dtype))
    if not allow_fractions:
        raise ValueError(
            f"family={families[0]!r} cannot describe y, which holds fractional counts. For "
            "rates, pass the counts and the log exposure as offset."
        )
    return Response(values, precision_of(y.dtype), has_fractional_counts=True)


def read_classes(y: np.ndarray, binary_only: bool, trials: Floats | None) -> Response:
    _check_complete(y)
    if y.dtype == object:
        if len({isinstance(label, str) for label in y}) > 1:
            raise ValueError("y mixes text with numbers. Convert the labels to one or the other.")
        y = y if isinstance(y[0], str) else np.array(y.tolist())
    if y.dtype.kind == "f" and not _is_whole(y):
        return _read_proportions(y.astype(float), trials)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. At least two are needed.")
    if binary_only and len(classes) > 2:
        raise ValueError(
            f'Only binary classification is supported by family="binomial", but y has '
            f'{len(classes)} classes. Pass family="multinomial".'
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES}.")
    return Response(codes.astype(float), precision_of(np.dtype(float)), classes)


def _read_proportions(y: Floats, trials: Floats | None) -> Response:
    if trials is None or y.min() < 0 or y.max() > 1:
        raise ValueError(
            "Unknown label type: y is continuous. Pass class labels; or proportions with "
            'family="binomial", weight_type="precision" and the trials as sample_weight.'
        )
    successes = y * trials
    if (
        not _is_whole(trials)
        or np.abs(successes - successes.round()).max() > 1e-3 + 1e-7 * trials.max()
    ):
        raise ValueError(
            "y holds proportions, so sample_weight must hold the whole numbers of trials, and "
            "y * sample_weight the whole numbers of successes."
        )
    exact = successes.round() / trials.round()
    return Response(exact, precision_of(y.dtype), np.arange(2), is_proportion=True)


def _impossible(y: Floats, family: str) -> str | None:
    if family in ("gamma", "lognormal") and y.min() <= 0:
        return f"must be positive but holds {y.min():g}."
    if family not in _COUNTS:
        return None
    if y.min() < 0:
        return f"holds the negative count {y.min():g}."
    return None if y.any() else "is all zero."


def _check_complete(y: np.ndarray) -> None:
    if y.dtype.kind not in "fO":
        return
    if y.dtype == object:
        known = np.array([not (is_missing(value) or value in (np.inf, -np.inf)) for value in y])
    else:
        known = np.isfinite(y)
    if not known.all():
        raise ValueError(
            f"y contains NaN, a missing value or infinity, first in row {known.argmin()}."
        )


def _is_whole(values: Floats) -> bool:
    rest = values[values != values.round()]
    return bool((np.abs(rest - rest.round()) <= 1e-9 * np.maximum(np.abs(rest), 1)).all())
