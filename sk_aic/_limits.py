"""The sizes past which input is refused. docs/limits.md lists them for users."""

MAX_COLUMNS = 10_000  # after coding: their Gram matrix takes 800 MB
MAX_LEVELS = 1_000  # of one categorical column
MAX_CLASSES = 100
MAX_ROWS_KEPT = 2**20  # of `results_`
MAX_REFITS = 2**16  # of an estimator that is cloned for every subset
MAX_GLM_COEFFICIENTS = 2_000  # of the largest model outside least squares
MAX_FURTHER_GROUPS = 2_000  # of all groupings but the largest: their effects make a dense matrix
MAX_GROUP_PAIRS = 2**26  # the levels of the largest grouping, times those of the others


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X makes {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Screen them first, "
            "for instance with SelectKBest."
        )


def check_coefficients(count: int, family: str) -> None:
    if count > MAX_GLM_COEFFICIENTS:
        raise ValueError(
            f"The largest model has {count:,} coefficients, and the limit for family={family!r} is "
            f"{MAX_GLM_COEFFICIENTS:,}. Screen the columns first, for instance with SelectKBest."
        )


def check_levels(counts: list[int]) -> None:
    """Of the groupings, the largest first."""
    further = sum(counts[1:])
    if further and (further > MAX_FURTHER_GROUPS or further * counts[0] > MAX_GROUP_PAIRS):
        most = min(MAX_FURTHER_GROUPS, MAX_GROUP_PAIRS // counts[0])
        raise ValueError(
            f"Beside a grouping of {counts[0]:,} levels, the others in random_intercepts may have "
            f"{most:,} levels in all, and they have {further:,}. Leave one out."
        )
