"""Reads X, whatever holds it, without copying it or changing it."""

import datetime
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sk_aic._limits import check_width
from sk_aic._linalg.reduction import Rows, precision_of
from sk_aic._types import Flags, Floats, Ints
from sk_aic._words import listing

DATES = (nw.Datetime, nw.Date, nw.Duration)

_SMALL_CELLS = 2**20  # up to this size, X is quickest converted to an array in one go
_DOUBLE_DTYPES = {"float64", "bool", "uint8", "int8", "int16", "int32", "int64"}


class Labels(NamedTuple):
    """A text or categorical column."""

    codes: Ints  # into `values`; -1 where missing
    values: list[Any]  # those that occur: in the categorical's own order, or else sorted
    is_declared: bool  # whether its data type says that it is categorical


class Table:
    """The rows of an array, a sparse matrix or a data frame, or just those listed in `rows`."""

    def __init__(self, X: Any) -> None:
        self.frame: Any = nw.from_native(X, eager_only=True) if is_frame(X) else None
        self.matrix: Any = None
        self.labels: list[Any] | None = None  # of a frame's columns
        if self.frame is None:
            self.matrix = X = _as_numeric(as_matrix(X))
            self.n_rows, self.n_columns = self.matrix.shape
            check_width(self.n_columns)
            if sparse.issparse(X) and self.n_rows * self.n_columns <= _SMALL_CELLS:
                self.matrix = X.toarray()
            self.names = list(_default_names(self.n_columns))
        else:
            self._read_frame(X)
        self.checked = X
        self.rows: Ints | None = None
        self._columns: dict[int, Floats | Labels] = {}

    def only(self, rows: Ints) -> "Table":
        """Some of the rows that it has now."""
        part = copy(self)
        part.rows = rows if self.rows is None else self.rows[rows]
        part.n_rows, part._columns = len(rows), {}
        return part

    def replacing(self, columns: dict[int, Any]) -> "Table":
        """A table that has only these columns."""
        changed = copy(self)
        changed._columns, changed._series = dict(columns), {}
        changed.frame = changed.matrix = changed.checked = None
        return changed

    def series(self, j: int) -> Any:
        """A column of a frame, as narwhals holds it."""
        return self._whole(j)[0] if self.rows is None else self._whole(j)[0][self.rows]

    def has_type(self, j: int, *kinds: Any) -> bool:
        if self.frame is None or (self._is_plain[j] and nw.Boolean not in kinds):
            return False
        return isinstance(self._whole(j)[1], kinds)

    def gaps(self, j: int) -> Flags:
        """The rows in which a column has no value."""
        if self.has_type(j, *DATES):
            return np.asarray(self.series(j).is_null().to_numpy())
        column = self.column(j)
        return np.asarray(column.codes < 0 if isinstance(column, Labels) else np.isnan(column))

    def labels_of(self, j: int) -> Labels:
        """A column of any type, taken as categories."""
        if self.has_type(j, *DATES):
            return _as_labels(self.series(j).cast(nw.String), None, True)
        # The matrix of a frame holds floats, which would merge long identifiers.
        column = (
            self.column(j) if self.frame is None or self.matrix is None else self._frame_column(j)
        )
        if isinstance(column, Labels):
            return column
        is_known, codes = ~np.isnan(column), np.full(len(column), -1)
        values, codes[is_known] = np.unique(column[is_known], return_inverse=True)
        return Labels(codes, values.tolist(), True)

    def column(self, j: int) -> Any:
        """A numeric array with NaN where a value is missing, or `Labels`."""
        if j not in self._columns:
            if self.matrix is not None:
                self._columns[j] = self.numeric_rows([j]).read(slice(None))[:, 0]
            else:
                self._columns[j] = self._frame_column(j)
        return self._columns[j]

    def numeric_rows(self, columns: Sequence[int]) -> Rows:
        """Only for a table that has a `matrix`."""
        matrix, rows = self.matrix, self.rows
        is_all = len(columns) == self.n_columns

        def read(span: slice) -> Any:
            block = matrix[span if rows is None else rows[span]]
            block = block if is_all else block[:, columns]
            return block.toarray() if sparse.issparse(block) else block

        return Rows(self.n_rows, read, np.full(len(columns), precision_of(matrix.dtype)))

    def copy_of(self, columns: list[int], keep_sparse: bool) -> Any:
        """The given numeric columns, in a container that an estimator is free to overwrite."""
        if self.frame is not None:
            frame = self.frame[:, columns]
            return (frame if self.rows is None else frame[self.rows]).clone().to_native()
        part = self.matrix[:, columns]
        part = part if self.rows is None else part[self.rows]
        return part.toarray() if sparse.issparse(part) and not keep_sparse else part

    def _read_frame(self, X: Any) -> None:
        names, (self.n_rows, self.n_columns) = self.frame.columns, self.frame.shape
        if self.n_rows == 0 or self.n_columns == 0:
            raise ValueError(f"X is empty: it has the shape {self.frame.shape}.")
        check_width(self.n_columns)
        self._keys, self._series, self.labels = (
            names,
            dict[int, tuple[Any, Any]](),
            _plain_labels(names),
        )
        self.names = list(self.labels if are_text(names) else _default_names(self.n_columns))
        dtypes = list(getattr(X, "dtypes", [None] * self.n_columns))
        self._is_plain = [isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes]
        if self.n_rows * self.n_columns <= _SMALL_CELLS:
            self.matrix = _as_one_array(X, {_dtype_name(dtype) for dtype in set(dtypes)})

    def _whole(self, j: int) -> tuple[Any, Any]:
        """A frame's column and its type, which narwhals is slow to find."""
        if j not in self._series:
            series = self.frame.get_column(self._keys[j])
            self._series[j] = series, series.dtype
        return self._series[j]

    def _frame_column(self, j: int) -> Floats | Labels:
        if self._is_plain[j]:  # narwhals takes ten times as long to get here
            values = self.checked.iloc[:, j].to_numpy()
            return values if self.rows is None else values[self.rows]
        return _read_series(self.series(j), self._whole(j)[1], self.names[j])


def is_frame(X: Any) -> bool:
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA, which will not say whether it equals itself."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def select_columns(X: Any, columns: Ints) -> Any:
    """The same kind of container, with the same data types."""
    if nw.dependencies.is_pandas_dataframe(X):  # narwhals would lose the rows with the last column
        return X.iloc[:, columns]
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)  # selecting no column would leave no row
        return frame.drop(
            np.delete(np.array(frame.columns, dtype=object), columns).tolist()
        ).to_native()
    return X[:, columns]


def as_pandas(frame: Any) -> Any:
    """Column by column, which keeps each type and needs no pyarrow."""
    if not is_frame(frame) or nw.dependencies.is_pandas_dataframe(frame):
        return frame  # scikit-learn converts an array itself
    import pandas as pd

    frame, columns = nw.from_native(frame, eager_only=True), {}
    for series in frame.iter_columns():
        columns[series.name] = series.to_numpy()
        if series.dtype in (nw.Enum, nw.Categorical):
            order, is_ordered = declared_order(series)
            columns[series.name] = pd.Categorical(series.to_list(), order, is_ordered)
    return pd.DataFrame(columns, index=range(len(frame)))


def column_labels(X: Any) -> list[Any] | None:
    return _plain_labels(nw.from_native(X).columns) if is_frame(X) else None


def _plain_labels(labels: list[Any]) -> list[Any]:
    return [label if isinstance(label, int) else str(label) for label in labels]


def check_labels(labels: list[Any] | None, fitted: list[Any] | None) -> None:
    """scikit-learn compares only some kinds of column label."""
    if fitted is None or labels is None or labels == fitted:
        return
    if set(labels) & set(fitted) or (are_text(fitted) and are_text(labels)):
        raise ValueError(
            f"The feature names should match those that were passed during fit, in the same order: "
            f"{listing(fitted)}. X has {listing(labels)}."
        )


def as_matrix(X: Any) -> Any:
    """A two-dimensional array of any data type, or a CSR matrix."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub" and X.size:
        return np.asarray(X)
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a lazy frame. Pass X.collect().")
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "input_name": "X"}
    matrix = check_array(X, dtype=None, **options)
    # In a list of lists, one text cell would turn the numbers into text as well.
    return np.array(X, dtype=object) if matrix.dtype.kind in "US" else matrix


def are_text(names: list[Any]) -> bool:
    return all(isinstance(name, str) for name in names)


@lru_cache(maxsize=4)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _dtype_name(dtype: Any) -> str:
    """polars' types go by NumPy's names. pandas' Int64 does not, as its NA is no float."""
    return str(dtype).lower() if type(dtype).__module__.startswith("polars") else str(dtype)


def _as_one_array(frame: Any, dtypes: set[str]) -> Floats | None:
    """None unless its columns are all numbers of one precision."""
    if dtypes == {"float32"}:
        return np.asarray(frame)
    return np.asarray(frame, dtype=float) if dtypes <= _DOUBLE_DTYPES else None


def _as_numeric(X: Any) -> Any:
    if X.dtype.kind in "fiub":
        return X
    return np.column_stack([_as_numbers(column, f"x{j}") for j, column in enumerate(X.T)])


def _as_numbers(values: np.ndarray, name: str) -> Floats:
    if values.dtype.kind in "mM":
        raise date_error(name)
    if set(map(type, values)) <= {float, int, bool}:
        return values.astype(float)
    cleaned = [np.nan if is_missing(value) else value for value in values.tolist()]
    for value in cleaned:
        if isinstance(value, (str, bytes)):
            raise ValueError(
                f"Column {name!r} holds text, such as {value!r}, but an array must be all numbers. "
                "Pass a data frame, in which a text column becomes one term."
            )
        if isinstance(value, (datetime.date, datetime.time, datetime.timedelta)):
            raise date_error(name)
    try:
        return np.array([float(value) for value in cleaned])
    except TypeError as error:
        raise TypeError(f"Column {name!r} holds neither numbers nor text: {error}") from None


def _read_series(series: Any, dtype: Any, name: str) -> Floats | Labels:
    if dtype.is_temporal():
        raise date_error(name)
    if dtype in (nw.Enum, nw.Categorical):
        return _as_labels(series, declared_order(series)[0], True)
    if dtype == nw.String:
        return _as_labels(series, None, False)
    values = series.to_numpy()
    if values.dtype.kind in "fiub":
        return values
    if values.ndim > 1 or values.dtype.kind == "c":
        raise TypeError(f"Column {name!r} has the type {dtype}, which is neither numbers nor text.")
    if any(issubclass(kind, str) for kind in set(map(type, values))):
        return _as_labels(series, None, False)
    return _as_numbers(values, name)


def declared_order(series: Any) -> tuple[list[Any] | None, bool]:
    """A categorical's own order, if it keeps one, and whether that is declared to be a ranking."""
    native = series.to_native()
    if series.dtype == nw.Enum:
        return list(series.dtype.categories), True
    if series.implementation.is_polars():
        return None, False
    if hasattr(getattr(native, "dtype", None), "categories"):
        return native.dtype.categories.tolist(), bool(native.dtype.ordered)
    arrow = native if series.implementation.is_pyarrow() else native.array.__arrow_array__()
    return arrow.combine_chunks().dictionary.to_pylist(), arrow.type.ordered


def _as_labels(series: Any, order: list[Any] | None, is_declared: bool) -> Labels:
    codes, distinct = _factorise(series)
    positions = {value: position for position, value in enumerate(distinct)}
    values = sorted(distinct, key=str) if order is None else [v for v in order if v in positions]
    recoded = np.full(len(values) + 1, -1, dtype=np.int16 if len(values) < 2**15 else int)
    recoded[[positions[value] for value in values]] = np.arange(len(values))
    plain = [value if isinstance(value, (str, int, float)) else str(value) for value in values]
    return Labels(recoded[codes], plain, is_declared)


def _factorise(series: Any) -> tuple[Ints, list[Any]]:
    """The distinct values, and each row's position among them: -1 where missing."""
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()
        return codes, distinct.tolist()
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        arrow = series.to_native()
        arrow = arrow.cast(arrow.type.value_type).combine_chunks().dictionary_encode()
        return arrow.indices.fill_null(-1).to_numpy(), arrow.dictionary.to_pylist()
    text = series.cast(nw.String)
    distinct = text.drop_nulls().unique().to_list()
    if not distinct:
        return np.full(len(text), -1), []
    codes = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int32)
    return codes.fill_null(-1).to_numpy(), distinct


def date_error(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} holds dates or times. Convert it to a number, such as days since a "
        "start, or to a category, such as the month, or leave it out."
    )
