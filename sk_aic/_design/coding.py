"""Input columns to numbers. A coding is plain data, stored at `fit` and replayed at `predict`."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from sk_aic._design.table import Labels, Table, as_text
from sk_aic._limits import MAX_LEVELS, check_width
from sk_aic._linalg.reduction import Rows, precision_of
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._types import Flags, Floats, Ints
from sk_aic._words import listing

_MOST_NUMERIC_LEVELS = 12  # a text column with more values than this, all numbers, is suspect

Unseen = dict[str, list[Any]]  # by column or factor, the levels that `fit` did not see


class StoredFormula(TypedDict):
    """None of formulaic's objects, which a pickle would depend on."""

    text: str  # with an alias for each column
    names: list[str]  # of the columns of X
    transforms: dict[str, Any]  # what `fit` learned, such as a spline's knots
    categories: dict[str, list[Any]]  # by factor
    shares: dict[str, Floats]  # of the training rows, that each of those has
    types: dict[int, str]  # by column of X, as `Evaluator` names them


class Coding(TypedDict):
    levels: dict[int, list[Any]]  # by column of X, the reference first
    shares: dict[int, Floats]  # of the training rows, that each of those has
    first_level: int  # that has a column; without an intercept there is no reference
    formula: StoredFormula | None


class Design(NamedTuple):
    """The columns of the largest model."""

    rows: Rows
    column_names: list[str]
    term_columns: list[list[int]]
    is_numeric: Flags  # per column, whether it comes from numbers alone
    coding: Coding
    empty_cells: Sequence[tuple[int, str]] = ()  # of interactions: a term, and the levels


def learn_levels(table: Table, inputs: Sequence[int]) -> dict[int, list[Any]]:
    """The levels of each categorical column, the reference first."""
    if table.matrix is not None:
        return {}
    levels = {}
    for j in inputs:
        column = table.column(j)
        if isinstance(column, Labels):
            if column.codes.min() < 0:
                raise missing_values([table.names[i] for i in inputs if table.gaps(i).any()])
            check_categorical(column, table.names[j], table.n_rows)
            levels[j] = column.values
    return levels


def level_shares(codes: Ints, count: int, weights: Floats) -> Floats:
    totals = np.bincount(codes, weights, count)
    return totals / totals.sum()


def code_columns(
    table: Table,
    term_inputs: list[list[int]],
    blank: Collection[int],
    intercept: bool,
    weights: Floats,
) -> Design:
    """Every column of X keeps its place. Those in `blank` become one column of zeros."""
    inputs = range(table.n_columns)
    levels = learn_levels(table, [j for j in inputs if j not in blank])
    shares = {
        j: level_shares(table.column(j).codes, len(own), weights) for j, own in levels.items()
    }
    coding = Coding(levels=levels, shares=shares, first_level=int(intercept), formula=None)
    names, term_columns, is_numeric = table.names, term_inputs, np.ones(table.n_columns, dtype=bool)
    if levels:
        by_input = [
            [f"{name}[{level}]" for level in levels[j][intercept:]] if j in levels else [name]
            for j, name in enumerate(names)
        ]
        starts = np.cumsum([0, *map(len, by_input)]).tolist()
        check_width(starts[-1])
        names = [name for own in by_input for name in own]
        term_columns = [
            [c for j in own for c in range(starts[j], starts[j + 1])] for own in term_inputs
        ]
        is_numeric = np.repeat([j not in levels for j in inputs], np.diff(starts))
    return Design(
        coded_rows(table, coding, inputs, {}, blank), names, term_columns, is_numeric, coding
    )


def coded_rows(
    table: Table, coding: Coding, inputs: Sequence[int], unseen: Unseen, blank: Collection[int] = ()
) -> Rows:
    """The design columns that come from the given columns of X. Notes new levels in `unseen`."""
    levels, first = coding["levels"], coding["first_level"]
    if table.matrix is not None and levels.keys().isdisjoint(inputs):
        return _blanked(table.numeric_rows(inputs), list(blank))
    parts: list[tuple[Any, Ints | None, Floats | None]] = []  # a column, its levels, their shares
    epsilon = []
    for j in inputs:
        if j in levels:
            codes = level_codes(table.labels_of(j), table.names[j], levels[j], unseen)
            shares = coding["shares"].get(j) if table.names[j] in unseen else None
            parts.append((codes, np.arange(first, len(levels[j]), dtype=codes.dtype), shares))
            epsilon += [EPSILON] * (len(levels[j]) - first)
        else:
            values = np.broadcast_to(0.0, table.n_rows) if j in blank else numbers(table, j)
            parts.append((values, None, None))
            epsilon.append(precision_of(values.dtype))

    def read(span: slice) -> Floats:
        block, start = np.empty((len(epsilon), len(range(table.n_rows)[span]))), 0
        for values, wanted, shares in parts:
            stop = start + (1 if wanted is None else len(wanted))
            block[start:stop] = values[span] if wanted is None else values[span] == wanted[:, None]
            if shares is not None:
                block[start:stop, values[span] < 0] = shares[first:, None]
            start = stop
        return block.T

    return Rows(table.n_rows, read, np.array(epsilon))


def _blanked(rows: Rows, columns: list[int]) -> Rows:
    if not columns:
        return rows
    is_blank = np.isin(np.arange(len(rows.epsilon)), columns)
    return rows._replace(read=lambda span: np.where(is_blank, 0, rows.read(span)))


def numbers(table: Table, j: int) -> Any:
    column = table.column(j)
    if not isinstance(column, Labels):
        return column
    if not column.values:  # a column of None alone has no type to go by
        raise missing_values([table.names[j]])
    raise ValueError(
        f"Column {table.names[j]!r} must hold numbers, but holds text or categories, such as "
        f"{column.values[-1]!r}. Convert it to numbers, as pd.to_numeric does."
    )


def level_codes(column: Labels, name: str, levels: list[Any], unseen: Unseen) -> Ints:
    """Each row's position in `levels`, or −1 for one that is not there."""
    if column.codes.min() < 0:
        raise missing_values([name])
    if column.values == levels:
        return column.codes
    # A file that is read in parts may give the same level as 4 in one and as "4" in another.
    positions = {as_text(level): position for position, level in enumerate(levels)}
    positions |= {level: position for position, level in enumerate(levels)}
    found = [positions.get(value, positions.get(as_text(value), -1)) for value in column.values]
    if new := [value for value, own in zip(column.values, found, strict=True) if own < 0]:
        unseen[name] = new
    return np.array(found)[column.codes]


def missing_values(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"X contains NaN, None or another missing value or infinity in {listing(names)}. Impute "
        'them, as SimpleImputer does, or drop those rows. missing="drop" does that in fit and '
        "score, but not for infinity."
    )


def check_categorical(column: Labels, name: str, n_rows: int) -> None:
    count = len(column.values)
    if not column.is_declared and count > min(_MOST_NUMERIC_LEVELS, max(0.7 * n_rows, 4)):
        odd = [value for value in column.values if not _looks_numeric(value)]
        if len(odd) <= 0.2 * count:
            hint = f" (but {listing(odd, 3)} cannot be read as one)" if odd else ""
            raise ValueError(
                f"Column {name!r} seems to hold numbers stored as text{hint}. Convert it to "
                "numbers, or to a categorical type if each value is a level."
            )
    if count > MAX_LEVELS or count > max(0.8 * n_rows, 5):
        raise ValueError(
            f"Column {name!r} has {count:,} different values in {n_rows:,} rows, so it is probably "
            f"an identifier, a date or free text. Drop it or group its values. The limit is "
            f"{MAX_LEVELS:,} levels."
        )


def _looks_numeric(value: Any) -> bool:
    """Also with separators, a currency sign or a percent sign."""
    try:
        float(str(value).strip(" $€£%").replace(",", "").replace(" ", ""))
    except ValueError:
        return False
    return True
