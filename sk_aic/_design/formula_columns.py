"""The columns of a formula's terms. formulaic evaluates each factor and supplies the contrasts."""

import math
import re
from collections.abc import Collection, Sequence
from copy import deepcopy
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers import FactorValues
from formulaic.transforms import TRANSFORMS, C
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from sk_aic._design.coding import (
    Coding,
    Design,
    StoredFormula,
    Unseen,
    learn_levels,
    level_codes,
    level_shares,
    missing_values,
    numbers,
)
from sk_aic._design.formula_terms import (
    ALIAS,
    alias,
    inputs_of,
    label,
    parse,
    unusable,
    without_aliases,
)
from sk_aic._design.table import DATES, Labels, Table, date_error
from sk_aic._limits import check_width
from sk_aic._linalg.reduction import Rows
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._types import Floats, Ints

_SPEC = ModelSpec(formula=[], output="numpy")
_PLAIN_CATEGORY = re.compile(rf"C\(({ALIAS.pattern})[,)].*")
_SAME = 1e-7  # relative to a column's largest value; a transform may round differently on one row


class Factor(NamedTuple):
    names: list[str]
    matrix: Floats  # rows × columns; for a categorical, a row per level and then their mean ...
    codes: Ints | None = None  # ... and each row's level
    spare: tuple[str, Floats] | None = None  # one more column, with which they span a constant


def code_formula(
    table: Table, aliased: str, blank: Collection[int], intercept: bool, weights: Floats
) -> Design:
    """A term that reads a column in `blank` gets no columns."""
    terms = parse(aliased)
    used = [term for term in terms if not set(inputs_of(term.factors)) & set(blank)]
    inputs = [
        j
        for j in inputs_of(f for term in used for f in term.factors)
        if not table.has_type(j, *DATES)
    ]
    booleans = [j for j in inputs if table.has_type(j, nw.Boolean)]
    stored = StoredFormula(
        text=aliased, names=table.names, transforms={}, categories={}, shares={}, booleans=booleans
    )
    coding = Coding(levels=learn_levels(table, inputs), shares={}, first_level=1, formula=stored)
    evaluator = Evaluator(table, coding, stored, {}, weights)
    factors = evaluator.factors(used)
    _check_marginality(used, factors, intercept, table.names)
    check_width(sum(math.prod(len(factors[f.expr].names) for f in term.factors) for term in used))
    present = {frozenset(term.factors) for term in terms} | ({frozenset()} if intercept else set())
    blocks = [
        _columns(term, factors, present) if term in used else ([], np.empty((table.n_rows, 0)))
        for term in terms
    ]
    starts = np.cumsum([0, *(len(names) for names, _ in blocks)]).tolist()
    is_numeric = [
        term in used and all(factors[f.expr].codes is None for f in term.factors) for term in terms
    ]
    names, rows = _joined(blocks, table.names, table.n_rows)
    empty = [
        (t, cell)
        for t, term in enumerate(terms)
        if term in used
        for cell in _empty_cells(term, factors, stored)
    ]
    term_columns = [
        list(range(start, stop)) for start, stop in zip(starts, starts[1:], strict=False)
    ]
    return Design(rows, names, term_columns, np.repeat(is_numeric, np.diff(starts)), coding, empty)


def formula_rows(
    table: Table, coding: Coding, terms: Sequence[int], intercept: bool, unseen: Unseen
) -> tuple[list[str], Rows]:
    """The names and the columns of the given terms. Notes new levels in `unseen`."""
    stored = coding["formula"]
    assert stored is not None
    every_term = parse(stored["text"])
    factors = Evaluator(table, coding, deepcopy(stored), unseen).factors(
        [every_term[t] for t in terms]
    )
    present = {frozenset(term.factors) for term in every_term} | (
        {frozenset()} if intercept else set()
    )
    return _joined(
        [_columns(every_term[t], factors, present) for t in terms], stored["names"], table.n_rows
    )


class Evaluator:
    """With the training rows' `weights`, it learns what `stored` holds. Otherwise it replays that."""

    def __init__(
        self,
        table: Table,
        coding: Coding,
        stored: StoredFormula,
        unseen: Unseen,
        weights: Floats | None = None,
    ) -> None:
        self.table, self.levels, self.stored = table, coding["levels"], stored
        self.unseen, self.weights, self.data = unseen, weights, dict[str, Any]()

    def factors(self, terms: list[Any]) -> dict[str, Factor]:
        distinct = {factor.expr: factor for term in terms for factor in term.factors}
        self.data = {alias(j): self._series(j) for j in inputs_of(distinct.values())}
        return {expr: self._factor(expr) for expr in distinct}

    def _series(self, j: int) -> Any:
        table = self.table
        if table.gaps(j).any():
            raise missing_values([table.names[j]])
        if table.has_type(j, *DATES):
            series = table.series(j)  # by the clock on the wall, in any library
            has_zone = getattr(series.dtype, "time_zone", None)
            return pd.Series((series.dt.replace_time_zone(None) if has_zone else series).to_numpy())
        if j in self.levels:
            column = table.labels_of(j)
            levels = self.levels[j] + [
                value for value in column.values if value not in self.levels[j]
            ]
            return pd.Series(pd.Categorical.from_codes(level_codes(column, "", levels, {}), levels))
        values = numbers(table, j).astype(float)  # integers would overflow in products
        if not np.isfinite(values).all():
            raise missing_values([table.names[j]])
        return pd.Series(values)

    def _factor(self, expr: str) -> Factor:
        value = self._evaluate(expr, self.data)
        raw = (
            np.asarray(getattr(value, "__wrapped__", value))
            if not isinstance(value, dict)
            else np.zeros(self.table.n_rows)
        )
        if raw.dtype.kind in "mM":
            raise date_error(self._name(expr))
        if raw.shape[:1] != (self.table.n_rows,):
            raise ValueError(
                f"The factor {self._name(expr)!r} in formula must have a value for each row."
            )
        factor = self._categorical(expr, value) if _is_categorical(value) else _numeric(expr, value)
        if self.weights is not None and not ALIAS.fullmatch(expr):
            self._check_rows_stand_alone(expr, _comparable(value))
        return factor

    def _evaluate(self, expr: str, data: dict[str, Any]) -> Any:
        if expr in data:
            return data[expr]
        # Booleans count as numbers, unless the expression takes them only as booleans.
        booleans = {
            alias(j): data[alias(j)] != 0
            for j in self.stored["booleans"]
            if alias(j) in data and alias(j) in expr
        }
        for names in (data, data | booleans)[: 1 + bool(booleans)]:
            try:
                with np.errstate(all="ignore"):  # a NaN is reported later, with its column's name
                    return stateful_eval(
                        expr, TRANSFORMS | names, {}, self.stored["transforms"], _SPEC
                    )
            except Exception as error:
                failure = error
        raise unusable(
            self._name(self.stored["text"]),
            self.stored["names"],
            ValueError(f"`{expr}`: {type(failure).__name__}: {failure}"),
        )

    def _categorical(self, expr: str, value: Any) -> Factor:
        series = (
            pd.Series(getattr(value, "__wrapped__", value))
            .astype("category")
            .cat.remove_unused_categories()
        )
        column = Labels(
            series.cat.codes.to_numpy(), [_plain(level) for level in series.cat.categories], True
        )
        name = self._name(match[1] if (match := _PLAIN_CATEGORY.fullmatch(expr)) else expr)
        if self.weights is not None:
            check_width(len(column.values))
            self.stored["categories"][expr] = column.values
        levels = self.stored["categories"][expr]
        codes = level_codes(column, name, levels, self.unseen)
        if self.weights is not None:
            self.stored["shares"][expr] = level_shares(codes, len(levels), self.weights)
        names, matrix = _contrasts(expr, value, levels, name)
        mean = self.stored["shares"].get(expr, np.zeros(len(levels))) @ matrix
        return Factor(names, np.vstack([matrix, mean]), codes)

    def _check_rows_stand_alone(self, expr: str, whole: Floats) -> None:
        """Evaluate it again on a few extreme rows, one at a time, and on a shuffled few."""
        data = {name: series for name, series in self.data.items() if name in expr}
        keys = [pd.factorize(values, sort=True)[0] for values in (whole[:, 0], *data.values())]
        alone = sorted({int(pick(key)) for key in keys for pick in (np.argmin, np.argmax)})
        for rows in [
            *([row] for row in alone[:8]),
            np.random.default_rng(0).permutation(len(whole))[: len(whole) // 2][:50].tolist(),
        ]:
            try:
                part = _comparable(
                    self._evaluate(
                        expr,
                        {
                            name: series.iloc[rows].reset_index(drop=True)
                            for name, series in data.items()
                        },
                    )
                )
            except ValueError:
                part = np.empty(0)
            if rows and not _agree(part, whole, rows):
                raise ValueError(
                    f"The factor {self._name(expr)!r} in formula gives a row a value that depends "
                    "on the other rows, so predictions would too. Use center(x) or scale(x), once "
                    "in a factor, which remember the training rows; or compute the column beforehand."
                )

    def _name(self, text: str) -> str:
        return without_aliases(self.stored["names"], text)


def _is_categorical(value: Any) -> bool:
    if isinstance(value, FactorValues) and value.__formulaic_metadata__.kind.value != "unknown":
        return bool(value.__formulaic_metadata__.kind.value == "categorical")
    if isinstance(value, dict):
        return False
    return (
        isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
        or np.asarray(value).dtype.kind in "OUS"
    )


def _plain(level: Any) -> Any:
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, (str, int, float)) else str(level)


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
    encoder = (
        getattr(getattr(value, "__formulaic_metadata__", None), "encoder", None)
        or C(value).__formulaic_metadata__.encoder
    )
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
    if outside := [level for level in levels if level not in state["categories"]]:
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
        return bool((part == whole[rows]).all())
    size = np.abs(whole, where=np.isfinite(whole), out=np.zeros_like(whole)).max(axis=0)
    return bool(np.isclose(part, whole[rows], rtol=0, atol=_SAME * size, equal_nan=True).all())


def _columns(
    term: Any, factors: dict[str, Factor], present: set[frozenset[Any]]
) -> tuple[list[str], Floats]:
    """The products of its factors' columns. The first factor's change fastest."""
    names, matrices = [], []
    for factor in term.factors:
        own, matrix, codes, spare = factors[factor.expr]
        if spare is not None and frozenset(term.factors) - {factor} not in present:
            name, column = spare if len(term.factors) == 1 else ("", np.ones(len(matrix)))
            own, matrix = [name, *own], np.column_stack([column, matrix])
        names.append(own)
        matrices.append(matrix if codes is None else matrix[codes])
    matrix = reduce(lambda a, b: (a[:, None, :] * b[:, :, None]).reshape(len(a), -1), matrices)
    return [":".join(filter(None, parts[::-1])) for parts in product(*names[::-1])], matrix


def _empty_cells(term: Any, factors: dict[str, Factor], stored: StoredFormula) -> list[str]:
    exprs = [factor.expr for factor in term.factors]
    codes = [own for expr in exprs if (own := factors[expr].codes) is not None]
    if len(exprs) < 2 or len(codes) < len(exprs):
        return []
    levels = [stored["categories"][expr] for expr in exprs]
    is_empty = np.ones([*map(len, levels)], dtype=bool)
    is_empty[tuple(codes)] = False
    names = [without_aliases(stored["names"], expr) for expr in exprs]
    return [
        ":".join(f"{name}[{own[i]}]" for name, own, i in zip(names, levels, cell, strict=True))
        for cell in np.argwhere(is_empty)
    ]


def _joined(
    blocks: list[tuple[list[str], Floats]], input_names: list[str], n_rows: int
) -> tuple[list[str], Rows]:
    names = [without_aliases(input_names, name) for own, _ in blocks for name in own]
    matrix = np.hstack([np.empty((n_rows, 0)), *(block for _, block in blocks)])
    return names, Rows(n_rows, matrix.__getitem__, np.full(len(names), EPSILON))


def _check_marginality(
    terms: list[Any], factors: dict[str, Factor], intercept: bool, names: list[str]
) -> None:
    """A categorical's columns leave out its reference, which is right only under marginality."""
    present = {frozenset(term.factors) for term in terms}
    for term in terms:
        if all(factors[factor.expr].codes is None for factor in term.factors):
            continue
        name = without_aliases(names, label(term.factors))
        if not intercept:
            raise ValueError(f"The categorical term {name!r} in formula needs an intercept.")
        for lower in combinations(term.factors, len(term.factors) - 1):
            if lower and frozenset(lower) not in present:
                raise ValueError(
                    f"The interaction {name!r} in formula needs the lower-order term "
                    f"{without_aliases(names, label(lower))!r}. Write a * b rather than a:b."
                )
