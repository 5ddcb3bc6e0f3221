"""Reads X, whatever holds it, without copying it or changing it."""

import datetime
from collections.abc import Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sk_aic._limits import check_width
from sk_aic._linalg.reduction import Rows, precision_of
from sk_aic._types import Flags, Floats, Ints
from sk_aic._words import listing

_SMALL_CELLS = 2**20  # up to this size, X is quickest converted to an array in one go
_FEW_ROWS = 10_000  # up to this length, Python numbers a column's labels quicker than a query
_DOUBLE_DTYPES = {"float64", "bool", "uint8", "int8", "int16", "int32", "int64"}
_PANDAS_LABELS = ("category", "str", "string")


class Labels(NamedTuple):
    """A text or categorical column."""

    codes: Ints  # into `values`; -1 where missing
    values: list[Any]  # those that occur: in the categorical's own order, or else sorted
    is_declared: bool  # whether its data type says that it is categorical


class Table:
    """The rows of an array, a sparse matrix or a data frame, or just those listed in `rows`."""

    def __init__(self, X: Any) -> None:
        self.matrix: Any = None
        self.labels: list[Any] | None = None  # of a frame's columns
        self._dtypes: list[Any] | None = None  # of those, as its own library gives them
        if not is_frame(X):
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
        changed._columns = dict(columns)
        changed.frame = changed.matrix = changed.checked = changed._dtypes = None
        return changed

    @cached_property
    def frame(self) -> Any:
        """As narwhals holds it. That is slow, so common pandas columns are read without it."""
        return None if self._dtypes is None else nw.from_native(self.checked, eager_only=True)

    def series(self, j: int) -> Any:
        """A column of `frame`."""
        series = self.frame[:, j]
        return series if self.rows is None else series[self.rows]

    def is_date(self, j: int) -> bool:
        if self._dtypes is None or _is_common(self._dtypes[j]):
            return False
        return bool(self.frame[:, j].dtype.is_temporal())

    def kind_of(self, j: int) -> str:
        """NumPy's letter for the type that a numeric column's values have in X itself."""
        dtype = self.matrix.dtype if self._dtypes is None else self._dtypes[j]
        if not isinstance(dtype, np.dtype) or dtype.kind == "O":
            dtype = np.array(self.series(j).drop_nulls().head(100).to_list()).dtype
        return str(dtype.kind)

    def gaps(self, j: int) -> Flags:
        """The rows in which a column has no value."""
        if self.is_date(j):
            return np.asarray(self.series(j).is_null().to_numpy())
        column = self.column(j)
        return np.asarray(column.codes < 0 if isinstance(column, Labels) else np.isnan(column))

    def labels_of(self, j: int) -> Labels:
        """A column of any type, taken as categories."""
        if self.is_date(j):
            column = self.series(j).to_numpy()
        elif self._dtypes is not None and self.matrix is not None:
            column = self._frame_column(j)  # the matrix holds floats, which merge long identifiers
        else:
            column = self.column(j)
        if isinstance(column, Labels):
            return column
        is_known, codes = ~self.gaps(j), np.full(len(column), -1)
        values, codes[is_known] = np.unique(column[is_known], return_inverse=True)
        if values.dtype.kind == "M":
            values = np.datetime_as_string(values, unit="auto")
        return Labels(codes, [*map(plain, values.tolist())], True)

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
        if self._dtypes is not None:
            frame = self.frame[:, columns]
            return (frame if self.rows is None else frame[self.rows]).clone().to_native()
        part = self.matrix[:, columns]
        part = part if self.rows is None else part[self.rows]
        return part.toarray() if sparse.issparse(part) and not keep_sparse else part

    def _read_frame(self, X: Any) -> None:
        self.labels, (self.n_rows, self.n_columns) = _frame_labels(X), X.shape
        if self.n_rows == 0 or self.n_columns == 0:
            raise ValueError(f"X is empty: it has the shape {X.shape}.")
        check_width(self.n_columns)
        self.names = list(self.labels if are_text(self.labels) else _default_names(self.n_columns))
        self._dtypes = list(getattr(X, "dtypes", [None] * self.n_columns))
        if self.n_rows * self.n_columns <= _SMALL_CELLS:
            self.matrix = _as_one_array(X, {_dtype_name(dtype) for dtype in set(self._dtypes)})

    def _frame_column(self, j: int) -> Floats | Labels:
        assert self._dtypes is not None
        if _is_common(self._dtypes[j]) and nw.dependencies.is_pandas_dataframe(self.checked):
            X, is_named = self.checked, self.labels and self.labels[j] == self.names[j]
            values = (X[self.names[j]] if is_named else X.iloc[:, j]).values  # iloc is slower
            return _read_pandas(values if self.rows is None else values[self.rows], self.names[j])
        return _read_series(self.series(j), self.names[j])


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns") and nw.dependencies.is_into_dataframe(X)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA, which will not say whether it equals itself."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def select_columns(X: Any, columns: Ints) -> Any:
    """The same kind of container, with the same data types."""
    if nw.dependencies.is_pandas_dataframe(X):  # narwhals would lose the rows with the last column
        return X.iloc[:, columns]
    if not is_frame(X):
        return X[:, columns]
    frame = nw.from_native(X, eager_only=True)  # selecting no column would leave no row
    part = frame.drop(np.delete(np.array(frame.columns, dtype=object), columns).tolist())
    return part.to_native() if len(part) == len(frame) else np.empty((len(frame), 0))  # old polars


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
        elif getattr(series.dtype, "time_zone", None):
            columns[series.name] = pd.array(series.to_list())
        elif series.dtype == nw.Boolean and series.null_count():
            columns[series.name] = pd.array(series.to_list(), "boolean")
    return pd.DataFrame(columns, index=range(len(frame)))


def column_labels(X: Any) -> list[Any] | None:
    return _frame_labels(X) if is_frame(X) else None


def check_labels(labels: list[Any] | None, fitted: list[Any] | None) -> None:
    """scikit-learn compares only some kinds of column label. Here 1, 1.0 and "1" are the same."""
    if fitted is None or labels is None:
        return
    now, then = [*map(as_text, labels)], [*map(as_text, fitted)]
    is_unnamed = labels == list(range(len(labels))) or are_text(labels) != are_text(fitted)
    if now != then and not (is_unnamed and set(now).isdisjoint(then)):
        raise ValueError(
            f"The feature names should match those that were passed during fit, in the same order: "
            f"{listing(fitted)}. X has {listing(labels)}."
        )


def plain(value: Any) -> str | float:
    """A label as a built-in value, which a pickle can hold without any library."""
    value = value.item() if isinstance(value, (np.number, np.bool_, np.str_)) else value
    return value if isinstance(value, (str, int, float)) else str(value)


def as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_matrix(X: Any) -> Any:
    """A two-dimensional array of any data type, or a CSR matrix."""
    X = unmasked(X)
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub" and X.size:
        return np.asarray(X)
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a lazy frame. Pass X.collect().")
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "input_name": "X"}
    matrix = check_array(X, dtype=None, **options)
    # In a list of lists, one text cell would turn the numbers into text as well.
    return np.array(X, dtype=object) if matrix.dtype.kind in "US" else matrix


def unmasked(values: Any) -> Any:
    """With the masked entries, if it has any, as missing values."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    is_numeric = values.dtype.kind in "fiu"
    return np.where(values.mask, np.nan if is_numeric else np.array(None), values.data)


def are_text(names: list[Any]) -> bool:
    return all(isinstance(name, str) for name in names)


@lru_cache(maxsize=4)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _frame_labels(frame: Any) -> list[Any]:
    """Only text labels name their columns. Any other kind but a number is kept in a tuple."""
    is_valid = nw.dependencies.is_pandas_dataframe(frame) and frame.columns.is_unique
    labels = frame.columns.tolist() if is_valid else nw.from_native(frame).columns
    return [plain(own) if isinstance(own, (str, Real)) else (str(own),) for own in labels]


def _is_common(dtype: Any) -> bool:
    """Whether `_read_pandas` takes it."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiubO"
    return getattr(dtype, "name", None) in _PANDAS_LABELS


def _dtype_name(dtype: Any) -> str:
    """polars' types go by NumPy's names. pandas' Int64 does not, as its NA is no float."""
    if isinstance(dtype, np.dtype):
        return dtype.type.__name__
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


def _read_pandas(values: Any, name: str) -> Floats | Labels:
    """From a column's own array."""
    if values.dtype.kind in "fiub":
        return np.asarray(values)
    pd = nw.dependencies.get_pandas()
    if isinstance(values, pd.Categorical):
        levels, codes = values.categories.tolist(), values.codes
        is_used = np.zeros(len(levels) + 1, dtype=bool)
        is_used[codes] = True
        recoded = np.append(is_used[:-1].cumsum() - 1, -1).astype(codes.dtype)
        return Labels(recoded[codes], [*map(plain, compress(levels, is_used))], True)
    if values.dtype == object and not _holds_text(values):
        return _as_numbers(values, name)
    codes, distinct = pd.factorize(values)
    return _as_labels(codes, distinct.tolist(), None, False)


def _read_series(series: Any, name: str) -> Floats | Labels:
    dtype = series.dtype
    if dtype.is_temporal():
        raise date_error(name)
    if isinstance(dtype, (nw.Enum, nw.Categorical)):
        return _as_labels(*_factorise(series), declared_order(series)[0], True)
    if isinstance(dtype, nw.String):
        return _as_labels(*_factorise(series), None, False)
    values = series.to_numpy()
    if values.dtype.kind in "fiub":
        return values
    if values.ndim > 1 or values.dtype.kind == "c":
        raise TypeError(f"Column {name!r} has the type {dtype}, which is neither numbers nor text.")
    if _holds_text(values):
        return _as_labels(*_factorise(series), None, False)
    return _as_numbers(values, name)


def _holds_text(values: np.ndarray) -> bool:
    return isinstance(values[0], str) or any(issubclass(own, str) for own in set(map(type, values)))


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


def _as_labels(
    codes: Ints, distinct: list[Any], order: list[Any] | None, is_declared: bool
) -> Labels:
    positions = {value: position for position, value in enumerate(distinct)}
    values = sorted(distinct, key=str) if order is None else [v for v in order if v in positions]
    recoded = np.full(len(values) + 1, -1, dtype=np.int16 if len(values) < 2**15 else int)
    recoded[[positions[value] for value in values]] = np.arange(len(values))
    return Labels(recoded[codes], [*map(plain, values)], is_declared)


def _factorise(series: Any) -> tuple[Ints, list[Any]]:
    """The distinct values, and each row's position among them: -1 where missing."""
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()
        return codes, distinct.tolist()
    if len(series) <= _FEW_ROWS:
        values = series.to_list()
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        positions = {None: -1} | {value: position for position, value in enumerate(distinct)}
        return np.fromiter(map(positions.__getitem__, values), int, len(values)), distinct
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
