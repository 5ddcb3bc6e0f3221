"""Rows that are typical of a table, and differ in one column."""

from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sk_aic._design.coding import Coding, missing_values
from sk_aic._design.table import Labels, Table
from sk_aic._types import Floats, Ints, Objects

_MOST_LEVELS = 20  # numbers or dates with more different values lie on an axis


def typical_rows(
    table: Table,
    coding: Coding,
    held: Collection[int],
    grouped: Collection[int],
    varied: int,
    n_points: int,
) -> tuple[Any, Objects]:
    """A new X, with the varied column's values: objects for levels, or else numbers or dates.

    Only the `held` columns are read. What is no plain number is taken from a row that has it.
    """
    picks, numbers = dict[int, Ints](), dict[int, Floats]()
    for j in {*held, varied}:
        if table.gaps(j).all():
            raise missing_values([table.names[j]])
        if j not in grouped and _is_continuous(table, coding, j):
            column = table.column(j)
            span = np.linspace(np.nanmin(column), np.nanmax(column), n_points, dtype=float)
            numbers[j] = span if j == varied else np.nanmedian(column, keepdims=True)
        else:
            picks[j] = _rows_of(table, j, j in grouped, n_points if j == varied else None)
    values = (
        numbers[varied] if varied in numbers else _values(table, varied, picks[varied], grouped)
    )
    return _assemble(table, picks, numbers, len(values)), values


def _is_continuous(table: Table, coding: Coding, j: int) -> bool:
    """Whether a value between two of its own means something."""
    if j in coding["levels"] or table.is_date(j) or isinstance(table.column(j), Labels):
        return False
    if coding["formula"] is not None:
        from sk_aic._design.formula_terms import alias

        if any(alias(j) in factor for factor in coding["formula"]["categories"]):
            return False
    return len(np.unique(table.column(j)[~table.gaps(j)])) > 2


def _lies_on_axis(table: Table, j: int) -> bool:
    is_ordered = table.is_date(j) or not isinstance(table.column(j), Labels)
    return is_ordered and len(table.labels_of(j).values) > _MOST_LEVELS


def _rows_of(table: Table, j: int, is_grouping: bool, n_points: int | None) -> Ints:
    """A row for each value that is shown; without `n_points`, for the typical one."""
    codes, on_axis = table.labels_of(j).codes, not is_grouping and _lies_on_axis(table, j)
    known = np.flatnonzero(codes >= 0)
    rows = known[np.unique(codes[known], return_index=True)[1]]
    if n_points is None:
        typical = np.median(codes[known]) if on_axis else np.bincount(codes[known]).argmax()
        return rows[[int(typical)]]
    spaced = np.linspace(0, len(rows) - 1, min(n_points, len(rows))).round().astype(int)
    return rows[spaced] if on_axis else rows


def _values(table: Table, j: int, rows: Ints, grouped: Collection[int]) -> Objects:
    if j not in grouped and _lies_on_axis(table, j):
        return np.asarray(table.series(j).to_numpy() if table.is_date(j) else table.column(j))[rows]
    labels = table.labels_of(j)
    return np.fromiter(labels.values, dtype=object)[labels.codes[rows]]


def _assemble(table: Table, picks: dict[int, Ints], numbers: dict[int, Floats], count: int) -> Any:
    """The other columns repeat the first row."""
    if table.labels is None:
        grid = np.zeros((count, table.n_columns))
        for j, own in ({j: table.column(j)[rows] for j, rows in picks.items()} | numbers).items():
            grid[:, j] = own
        return grid
    backend, columns = table.frame.implementation, {}
    for j in range(table.n_columns):
        if j in numbers:
            column = nw.new_series("", np.resize(numbers[j], count), backend=backend)
        else:
            column = nw.maybe_reset_index(table.series(j)[np.resize(picks.get(j, 0), count)])
        columns[str(j)] = column
    return nw.from_dict(columns, backend=backend).to_native()
