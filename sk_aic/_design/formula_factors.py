"""The factors of a formula's terms. formulaic evaluates each one, and supplies the contrasts."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from sk_aic._design.coding import (
    Coding,
    Unseen,
    check_categorical,
    level_codes,
    level_shares,
    missing_values,
    numbers,
)
from sk_aic._design.formula_terms import ALIAS, POWER_ADVICE, alias, inputs_of, without_aliases
from sk_aic._design.table import Labels, Table, as_text, date_error, declared_order, plain
from sk_aic._limits import check_width
from sk_aic._types import Floats, Ints

_SPEC = ModelSpec(formula=[], output="numpy")
_PLAIN_CATEGORY = re.compile(rf"C\(({ALIAS.pattern})[,)].*")
_MAKES_TEXT = re.compile(r"(?<!\.)\bstr(ing)?\b")
_NUMERIC_TYPES = {"b": "boolean", "i": "integer", "u": "integer"}
_DATA = (int, float, str, np.generic, np.ndarray, pd.Series, pd.Index, pd.Timestamp, pd.Timedelta)
# A transform may round differently on one row than on many: by these shares of a column's range,
# and of its largest value.
_OF_RANGE, _OF_SIZE = 1e-7, 1e-13


class Factor(NamedTuple):
    names: list[str]
    matrix: Floats  # rows × columns; for a categorical, a row per level and then their mean ...
    codes: Ints | None = None  # ... and each row's level
    spare: tuple[str, Floats] | None = None  # one more column, with which they span a constant


class Evaluator:
    """With the training rows' `weights` it learns what `coding` holds, and else replays that.

    An expression sees each column in the type that it had in `fit`, whatever holds it now.
    """

    def __init__(
        self, table: Table, coding: Coding, unseen: Unseen, weights: Floats | None = None
    ) -> None:
        assert coding["formula"] is not None
        self.table, self.levels, self.stored = table, coding["levels"], coding["formula"]
        self.unseen, self.weights = unseen, weights
        self.types, self.data = self.stored["types"], dict[int, Any]()

    def factors(self, terms: Iterable[Any]) -> dict[str, Factor]:
        distinct = {factor.expr: factor for term in terms for factor in term.factors}
        if gaps := [j for j in inputs_of(distinct.values()) if self._has_gaps(j)]:
            raise missing_values([self.table.names[j] for j in gaps])
        return {expr: self._factor(expr, inputs_of([own])) for expr, own in distinct.items()}

    def _has_gaps(self, j: int) -> bool:
        if self.table.is_date(j) or isinstance(self.table.column(j), Labels):
            return bool(self.table.gaps(j).any())
        return not np.isfinite(self.table.column(j)).all()

    def _factor(self, expr: str, inputs: list[int]) -> Factor:
        if ALIAS.fullmatch(expr):
            return self._plain_factor(expr, inputs[0])
        data = {j: self._series(j) for j in inputs}
        value = self._evaluate(expr, data)
        if not isinstance(value, dict):
            raw = np.asarray(getattr(value, "__wrapped__", value))
            if raw.dtype.kind in "mM":
                raise date_error(self._name(expr))
            if raw.shape[:1] != (self.table.n_rows,):
                raise self._error(expr, "must have a value for each row.")
        if self.weights is not None:
            self._check_rows_stand_alone(expr, data, _comparable(value))
        if (
            _is_categorical(value)
            if self.weights is not None
            else expr in self.stored["categories"]
        ):
            column = _as_labels(value)
            self._check_defined(expr, column.codes >= 0)
            return self._categorical(expr, column, value)
        factor = _numeric(expr, value)
        self._check_defined(expr, np.isfinite(factor.matrix).all(axis=1))
        return factor

    def _plain_factor(self, expr: str, j: int) -> Factor:
        table, is_learning = self.table, self.weights is not None
        if (
            isinstance(table.column(j), Labels)
            if is_learning
            else expr in self.stored["categories"]
        ):
            return self._categorical(expr, table.labels_of(j), None)
        return Factor([expr], numbers(table, j).astype(float)[:, None])

    def _series(self, j: int) -> Any:
        if j not in self.data:
            if self.weights is not None:
                self._learn_type(j)
            self.data[j] = pd.Series(self._values(j))
        return self.data[j]

    def _learn_type(self, j: int) -> None:
        table = self.table
        if table.is_date(j):
            self.types[j] = "date"
        elif not isinstance(column := table.column(j), Labels):
            self.types[j] = _NUMERIC_TYPES.get(table.kind_of(j), "float")
        elif column.is_declared:
            order, is_ordered = declared_order(table.series(j))
            self.types[j] = "ordered" if is_ordered else "categorical"
            self.levels[j] = column.values if order is None else [*map(plain, order)]
        else:
            self.types[j] = "text"

    def _values(self, j: int) -> Any:
        table, kind = self.table, self.types.get(j)
        if table.is_date(j) != (kind == "date"):
            what = "held dates or times in fit, and must" if kind == "date" else "must not"
            raise ValueError(f"Column {table.names[j]!r} {what} hold dates or times.")
        if kind == "date":
            series = table.series(j)  # by the clock on the wall, in any library
            has_zone = getattr(series.dtype, "time_zone", None)
            return (series.dt.replace_time_zone(None) if has_zone else series).to_numpy()
        if kind != "text" and j not in self.levels:
            return numbers(table, j).astype(float)  # integers would overflow in products
        column, unseen = table.labels_of(j), Unseen()
        if kind == "text":
            return np.array([*map(as_text, column.values)], dtype=object)[column.codes]
        level_codes(column, "", self.levels[j], unseen)
        levels = self.levels[j] + unseen.get("", [])
        is_ordered = kind == "ordered" and not unseen  # a new level has no place in the order
        return pd.Categorical.from_codes(level_codes(column, "", levels, {}), levels, is_ordered)

    def _evaluate(self, expr: str, data: dict[int, Any]) -> Any:
        """Booleans and integers count as floats, unless the expression needs them as they are."""
        for as_given in (True, False) if _MAKES_TEXT.search(expr) else (False, True):
            try:
                names = {
                    alias(j): self._as_given(j, series, expr) if as_given else series
                    for j, series in data.items()
                }
                with np.errstate(all="ignore"):  # a NaN is reported later, with its factor's name
                    value = stateful_eval(
                        expr, TRANSFORMS | names, {}, self.stored["transforms"], _SPEC
                    )
                return np.array(value) if isinstance(value, list) else value
            except Exception as error:
                failure = error
        advice = POWER_ADVICE if "^" in expr else ""
        if isinstance(failure, NameError):
            advice = "A formula knows the columns of X, formulaic's functions such as C(), and np."
        reason = self._name(f"{type(failure).__name__}: {failure}")
        raise self._error(expr, f"cannot be evaluated: {reason.rstrip('.')}. {advice}".rstrip())

    def _as_given(self, j: int, series: Any, expr: str) -> Any:
        if self.types.get(j) == "boolean":
            return series != 0
        if self.types.get(j) == "integer" and "^" not in expr:  # which would be meant as a power
            return series.astype("Int64").astype(np.int64)  # the first refuses fractions
        return series

    def _categorical(self, expr: str, column: Labels, value: Any) -> Factor:
        name = self._name(match[1] if (match := _PLAIN_CATEGORY.fullmatch(expr)) else expr)
        if self.weights is not None:
            check_width(len(column.values))
            if value is None or isinstance(column.values[0], str):
                check_categorical(column, name, self.table.n_rows)
            self.stored["categories"][expr] = column.values
            self.stored["shares"][expr] = level_shares(
                column.codes, len(column.values), self.weights
            )
        levels = self.stored["categories"][expr]
        names, matrix = _contrasts(expr, value, levels, name)
        mean = self.stored["shares"].get(expr, np.zeros(len(levels))) @ matrix
        return Factor(
            names, np.vstack([matrix, mean]), level_codes(column, name, levels, self.unseen)
        )

    def _check_defined(self, expr: str, is_defined: Any) -> None:
        if not is_defined.all():
            row = is_defined.argmin()
            raise ValueError(
                f"formula gives NaN, a missing value or infinity in {self._name(expr)!r}, first in "
                f"row {row if self.table.rows is None else self.table.rows[row]}. Change that "
                "factor, or leave such rows out of X."
            )

    def _check_rows_stand_alone(self, expr: str, data: dict[int, Any], whole: Any) -> None:
        if self._holds_a_summary(expr, data) or self._differs_on_some_rows(expr, data, whole):
            raise self._error(
                expr,
                "gives a row a value that depends on the other rows, so predictions would too. "
                "Use center(x) or scale(x), which remember the training rows, once in a factor, as "
                "in I(center(x)**2); or compute the column beforehand.",
            )

    def _holds_a_summary(self, expr: str, data: dict[int, Any]) -> bool:
        """Such as x.mean(). It may change no training row, as in x.clip(0, 9 * x.mean())."""
        for part in _inner_calls(ast.parse(expr, mode="eval").body):
            with suppress(ValueError):
                value = self._evaluate(part, data)
                if isinstance(value, _DATA) and self.table.n_rows not in np.shape(value):
                    return True
        return False

    def _differs_on_some_rows(self, expr: str, data: dict[int, Any], whole: Any) -> bool:
        """Extreme rows one at a time, and a shuffled few of which some are repeated."""
        keys = [pd.factorize(values, sort=True)[0] for values in (whole[:, 0], *data.values())]
        alone = sorted({int(pick(key)) for key in keys for pick in (np.argmin, np.argmax)})
        shuffled = np.random.default_rng(0).integers(len(whole), size=min(len(whole), 50)).tolist()
        for rows in [*([row] for row in alone[:8]), shuffled + shuffled[:1]]:
            part = {j: pd.Series(series.array.take(rows)) for j, series in data.items()}
            try:
                if not _agree(_comparable(self._evaluate(expr, part)), whole, rows):
                    return True
            except ValueError:
                return True
        return False

    def _name(self, text: str) -> str:
        return without_aliases(self.stored["names"], text)

    def _error(self, expr: str, problem: str) -> ValueError:
        return ValueError(f"In formula, the factor {self._name(expr)!r} {problem}")


def _inner_calls(node: ast.AST) -> Iterator[str]:
    """Those that read a column. In a lambda, a column's name may stand for one of its values."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.Lambda, ast.ListComp, ast.GeneratorExp)):
            if isinstance(child, (ast.Call, ast.Subscript)) and ALIAS.search(ast.unparse(child)):
                yield ast.unparse(child)
            yield from _inner_calls(child)


def _is_categorical(value: Any) -> bool:
    if isinstance(value, FactorValues) and value.__formulaic_metadata__.kind.value != "unknown":
        return bool(value.__formulaic_metadata__.kind.value == "categorical")
    if isinstance(value, dict):
        return False
    return (
        isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
        or np.asarray(value).dtype.kind in "OUS"
    )


def _as_labels(value: Any) -> Labels:
    categorical = pd.Categorical(getattr(value, "__wrapped__", value)).remove_unused_categories()
    return Labels(categorical.codes, [*map(plain, categorical.categories)], True)


def _numeric(expr: str, value: Any) -> Factor:
    columns = as_columns(value if isinstance(value, FactorValues) else FactorValues(value))
    if not isinstance(columns, dict):
        return Factor([expr], np.asarray(columns, dtype=float).reshape(-1, 1))
    metadata = getattr(value, "__formulaic_metadata__", None)
    named = {f"{expr}[{key}]": np.asarray(column, dtype=float) for key, column in columns.items()}
    spare = None
    if metadata is not None and metadata.spans_intercept:
        spare = (name := f"{expr}[{metadata.drop_field}]"), named.pop(name)
    return Factor(list(named), np.column_stack(list(named.values())), None, spare)


def _contrasts(expr: str, value: Any, levels: list[Any], name: str) -> tuple[list[str], Floats]:
    """The names of a categorical's columns, and each level's row."""
    encoder = getattr(getattr(value, "__formulaic_metadata__", None), "encoder", None)
    if encoder is None:
        return [f"{expr}[{level}]" for level in levels[1:]], np.eye(len(levels))[:, 1:]
    state: dict[str, Any] = {}
    try:
        encoded = encoder(
            pd.Series(pd.Categorical(levels, levels)),
            reduced_rank=True,
            drop_rows=[],
            encoder_state=state,
            model_spec=_SPEC,
        )
    except (ValueError, TypeError) as error:
        raise ValueError(f"The contrasts of {name!r} in formula cannot be made: {error}") from None
    if outside := [level for level in levels if level not in state.get("categories", levels)]:
        raise ValueError(
            f"{name!r} has the level {outside[0]!r}, which levels= in formula leaves out."
        )
    metadata = encoded.__formulaic_metadata__
    names = [
        metadata.get_format().format(name=expr, field=field).replace("[T.", "[", 1)
        for field in metadata.column_names
    ]
    return names, np.asarray(encoded, dtype=float)


def _comparable(value: Any) -> Any:
    if _is_categorical(value):
        return np.asarray(getattr(value, "__wrapped__", value), dtype=object).reshape(-1, 1)
    return _numeric("", value).matrix


def _agree(part: Any, whole: Any, rows: list[int]) -> bool:
    if part.shape != whole[rows].shape or (part.dtype == object) != (whole.dtype == object):
        return False
    if whole.dtype == object:
        return pd.Series(part[:, 0]).equals(pd.Series(whole[rows, 0]))
    finite = np.where(np.isfinite(whole), whole, 0.0)
    allowed = _OF_RANGE * np.ptp(finite, axis=0) + _OF_SIZE * np.abs(finite).max(axis=0)
    return bool(np.isclose(part, whole[rows], rtol=0, atol=allowed, equal_nan=True).all())
