"""Input columns to numbers. A coding is a plain dict, stored at `fit` and replayed at `predict`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sk_aic._design.table import Labels, Table, precision_of
from sk_aic._limits import MAX_LEVELS, check_width
from sk_aic._linalg.reduction import EPSILON, Rows
from sk_aic._types import Floats, Ints

_MOST_NUMERIC_LEVELS = 12  # a text column with more values than this, all numbers, is suspect


class Design(NamedTuple):
    """The columns of the largest model, and the terms that they make up."""

    rows: Rows
    column_names: list[str]
    term_names: list[str]
    term_columns: list[list[int]]
    term_inputs: list[list[int]]  # the columns of X that each term reads
    needs: list[tuple[int, int]]  # (interaction, lower-order term)
    coding: dict[str, Any]


def learn_levels(table: Table, inputs: Sequence[int]) -> dict[int, list[Any]]:
    """The levels of each categorical column, the reference first."""
    if table.matrix is not None:
        return {}
    levels = {}
    for j in inputs:
        column = table.column(j)
        if isinstance(column, Labels):
            if _has_gaps(column):
                raise missing_values([table.names[i] for i in inputs if _has_gaps(table.column(i))])
            _check_labels(column, table.names[j], table.n_rows)
            levels[j] = column.values
    return levels


def code_columns(table: Table, intercept: bool) -> Design:
    """One term for each column of X."""
    inputs = range(table.n_columns)
    levels = learn_levels(table, inputs)
    # Without an intercept there is no reference level to measure from.
    coding = {"levels": levels, "first_level": int(intercept), "formula": None}
    term_inputs = [[j] for j in inputs]
    names, term_columns = table.names, term_inputs
    if levels:
        names, term_columns = [], []
        for j, name in enumerate(table.names):
            own = [f"{name}[{level}]" for level in levels[j][intercept:]] if j in levels else [name]
            term_columns.append(list(range(len(names), len(names) + len(own))))
            names += own
        check_width(len(names))
    rows = coded_rows(table, coding, inputs)
    return Design(rows, names, table.names, term_columns, term_inputs, [], coding)


def coded_rows(table: Table, coding: dict[str, Any], inputs: Sequence[int]) -> Rows:
    """The design columns that come from the given columns of X."""
    levels, first = coding["levels"], coding["first_level"]
    if table.matrix is not None and levels.keys().isdisjoint(inputs):
        return table.numeric_rows(inputs)
    parts: list[tuple[Any, Ints | None]] = []  # a column, and the levels to make indicators of
    epsilon = []
    for j in inputs:
        if j in levels:
            parts.append((level_codes(table, j, levels[j]), np.arange(first, len(levels[j]))))
            epsilon += [EPSILON] * (len(levels[j]) - first)
        else:
            parts.append((numbers(table, j), None))
            epsilon.append(precision_of(parts[-1][0].dtype))

    def read(span: slice) -> Floats:
        block, start = np.empty((len(epsilon), len(range(table.n_rows)[span]))), 0
        for values, wanted in parts:
            stop = start + (1 if wanted is None else len(wanted))
            block[start:stop] = values[span] if wanted is None else values[span] == wanted[:, None]
            start = stop
        return block.T

    return Rows(table.n_rows, read, np.array(epsilon))


def numbers(table: Table, j: int) -> Any:
    column = table.column(j)
    if isinstance(column, Labels):
        raise ValueError(
            f"Column {table.names[j]!r} must hold numbers, but holds text or categories."
        )
    return column


def level_codes(table: Table, j: int, levels: list[Any]) -> Ints:
    """Each row's position in `levels`."""
    column, name = table.column(j), table.names[j]
    if not isinstance(column, Labels):  # numbers, where `fit` saw numeric categories
        values, codes = np.unique(column, return_inverse=True)
        column = Labels(np.where(np.isnan(column), -1, codes), values.tolist(), True)
    if _has_gaps(column):
        raise missing_values([name])
    if column.values == levels:
        return column.codes
    positions = {level: position for position, level in enumerate(levels)}
    for value in column.values:
        if value not in positions:
            raise unseen_level(name, value)
    return np.array([positions[value] for value in column.values])[column.codes]


def missing_values(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"X contains NaN, a missing value or infinity in {listing(names)}. Impute them or drop "
        "those rows first: AIC can compare only models that were fitted to the same rows."
    )


def unseen_level(name: str, level: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} has the level {level!r}, which was not seen in fit, so no coefficient "
        "exists for it. Map it to a known level, or leave those rows out."
    )


def listing(names: Sequence[Any], most: int = 10) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _has_gaps(column: Any) -> bool:
    return not (column.codes >= 0 if isinstance(column, Labels) else np.isfinite(column)).all()


def _check_labels(column: Labels, name: str, n_rows: int) -> None:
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
