"""Reads y and the sample weights, whatever holds them."""

from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import column_or_1d

from sk_aic._design.table import Labels, Table, declared_order, is_frame, is_missing, unmasked
from sk_aic._families import FAMILIES, FOR_LABELS
from sk_aic._families.response import Target, Weights, is_whole
from sk_aic._types import Flags, Floats, Ints, Objects


class Outcomes(NamedTuple):
    """y and its weights, for every row of X, before anything is left out."""

    values: Objects  # structured, if y has several columns
    weights: Floats | None
    weight_type: str
    categories: list[Any] | None
    is_ordered: bool

    def gaps(self) -> Flags:
        return np.asarray(np.logical_or.reduce([_gaps(field) for field in _fields(self.values)]))

    def take(self, rows: Ints) -> "Outcomes":
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(values=self.values[rows], weights=weights)

    def target(self) -> Target:
        """Of rows that are complete, and have a weight."""
        values, weights = self.values, Weights(np.broadcast_to(1.0, len(self.values)))
        fields = [_plain(field) for field in _fields(values)]
        for field in fields:
            _check_complete(field)
        values = _paired(fields) if values.dtype.names else fields[0]
        if self.weights is not None:
            weights = Weights(_rescaled(self.weights, self.weight_type), True, self.weight_type)
        return Target(values, weights, self.categories, self.is_ordered)


def read_outcomes(
    X: Any, y: Any, sample_weight: Any, n_rows: int, weight_type: str, takes_pairs: bool
) -> Outcomes:
    if y is None:
        raise ValueError("AICSubsetSelector requires y to be passed, but the target y is None.")
    _check_alignment({"X": X, "y": y, "sample_weight": sample_weight})
    values = _read_pairs(y) if takes_pairs else _read_column(y)
    if len(values) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    weights = None if sample_weight is None else _read_weights(sample_weight, n_rows)
    return Outcomes(values, weights, weight_type, *_categories(y))


def _is_reordered(left: Any, right: Any) -> bool:
    """Whether two pandas indexes have the same labels, but not in the same places."""
    if len(left) != len(right) or left.equals(right):
        return False
    left, right = left.to_flat_index(), right.to_flat_index()
    return bool(left.isin(right).all() and right.isin(left).all() and not left.equals(right))


def _check_alignment(arguments: dict[str, Any]) -> None:
    """Rows are paired by position. Labels in another order say that this is not what was meant."""
    pd = nw.dependencies.get_pandas()
    kinds = () if pd is None else (pd.DataFrame, pd.Series)
    indexes = [(name, value.index) for name, value in arguments.items() if isinstance(value, kinds)]
    for (first, left), (second, right) in combinations(indexes, 2):
        if _is_reordered(left, right):
            by_label = f"pass {second}.loc[{first}.index]"
            raise ValueError(
                f"{first} and {second} have the same index labels in a different order. To pair "
                f"the rows by label, {'' if right.is_unique else 'make the labels unique and '}"
                f"{by_label}; by position, {second}.to_numpy()."
            )


def _read_column(given: Any) -> Objects:
    y = np.asarray(unmasked(given))
    if y.dtype.kind == "U" and isinstance(given, (list, tuple)) and (y == "nan").any():
        y = np.array(given, dtype=object)  # NumPy has made text of a missing value
    if y.dtype.names or (y.ndim == 2 and y.shape[1] != 1):
        censored = next(name for name, family in FAMILIES.items() if family.is_censored)
        raise ValueError(
            f"y should be a 1d array, but has {len(y.dtype.names or y.T)} columns. Pass one target "
            f"at a time. For successes and failures, pass the proportion, the trials as "
            f'sample_weight, family="{FOR_LABELS[0]}" and weight_type="precision". For censored '
            f'times, pass family="{censored}".'
        )
    return column_or_1d(y, warn=True) if y.ndim != 1 or y.dtype.kind == "c" else y


def _read_pairs(y: Any) -> Objects:
    if not is_frame(y):
        return np.atleast_1d(np.asarray(y))
    table = Table(y)
    columns = []
    for j in range(table.n_columns):
        column = table.column(j)
        if isinstance(column, Labels):
            column = np.full(table.n_rows, "")
        elif table.kind_of(j) == "b":
            column = np.where(np.isnan(column), np.array(None), column != 0)
        columns.append(column)
    return _paired(columns)


def _paired(fields: list[Objects]) -> Objects:
    return np.rec.fromarrays(fields).view(np.ndarray)


def _fields(values: Objects) -> list[Objects]:
    return [values[name] for name in values.dtype.names or ()] or [values]


def _categories(y: Any) -> tuple[list[Any] | None, bool]:
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, np.dtype):
        return None, False
    if dtype is not None and hasattr(dtype, "ordered"):  # pandas' own
        return dtype.categories.tolist(), bool(dtype.ordered)
    if (pa := nw.dependencies.get_pyarrow()) is not None and isinstance(y, pa.Array):
        y = pa.chunked_array([y])
    if is_frame(y):
        series = nw.from_native(y, eager_only=True)[:, 0]
    elif nw.dependencies.is_into_series(y):
        series = nw.from_native(y, series_only=True)
    else:
        return None, False
    if series.dtype not in (nw.Enum, nw.Categorical):
        return None, False
    order, is_ordered = declared_order(series)
    return order or [], is_ordered


def _read_weights(sample_weight: Any, n_rows: int) -> Floats:
    try:
        weights = np.asarray(unmasked(sample_weight), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers, one for each row: {error}") from None
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but needs ({n_rows},).")
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError(
            "sample_weight must be finite and not negative. A weight of 0 leaves its row out."
        )
    if not weights.any():
        raise ValueError("sample_weight must hold at least one weight that is not zero.")
    return weights


def _rescaled(weights: Floats, weight_type: str) -> Floats:
    if weight_type == "sampling":  # to Kish's effective size
        weights = weights / weights.max()
        return weights * (weights.sum() / (weights @ weights))
    if weight_type != "frequency":
        return weights
    if not (is_whole(weights) and weights.round().all()):
        raise ValueError(
            'sample_weight has values that are not whole numbers, but weight_type="frequency" '
            "counts repeated rows and takes their sum as n. For survey or class-balancing weights, "
            'pass weight_type="sampling"; for inverse variances, weight_type="precision".'
        )
    return weights.round()


def _plain(field: Objects) -> Objects:
    """Objects that are all numbers or all booleans get that type."""
    if field.dtype != object or not all(
        issubclass(k, (Real, np.bool_)) for k in {*map(type, field)}
    ):
        return field
    return np.array(field.tolist())


def _gaps(values: Objects) -> Flags:
    if values.dtype == object:
        return np.array([is_missing(value) for value in values], dtype=bool)
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), dtype=bool)


def _check_complete(y: Objects) -> None:
    if y.dtype.kind not in "fO":
        return
    if y.dtype == object:
        is_known = np.array([not (is_missing(value) or value in (np.inf, -np.inf)) for value in y])
    else:
        is_known = np.isfinite(y)
    if not is_known.all():
        raise ValueError(
            f"y contains NaN, a missing value or infinity, first in row {is_known.argmin()}. Drop "
            'those rows. missing="drop" does that for missing values, but not for infinity.'
        )
