"""The sizes past which input is refused. docs/limits.md lists them for users."""

MAX_COLUMNS = 10_000  # after coding: their Gram matrix takes 800 MB
MAX_LEVELS = 1_000  # of one categorical column
MAX_CLASSES = 100
MAX_ROWS_KEPT = 2**20  # of `results_`
MAX_REFITS = 2**16  # of an estimator that is cloned for every subset
MAX_GLM_COEFFICIENTS = 2_000  # of the largest model outside least squares


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X makes {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Screen them first, "
            "for instance with SelectKBest."
        )
