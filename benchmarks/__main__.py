"""Prints the timings as Markdown tables. A peer that is not installed is skipped."""

import argparse
import warnings

from threadpoolctl import threadpool_limits

from benchmarks import bootstrap, breadth, families, inference, mixed, scale, search, tables
from benchmarks.datasets import Recipe, simulate
from sk_aic import AICSubsetSelector

SECTIONS = {
    section.__name__: section
    for section in (
        *(tables.real_tables, tables.further_tables, tables.two_threads_on_tables),
        *(search.gaussian, search.top_ten, search.per_size, search.leaps, search.families),
        *(search.hard, search.two_threads, search.interactions, search.small, search.first_fit),
        *(inference.full_table, inference.sums, scale.tall, scale.wide, scale.unprovable),
        *(inference.averaged_intervals, bootstrap.bootstrap),
        *(families.family_tables, families.cox, families.family_rows),
        *(mixed.mixed_tables, mixed.mixed_search, mixed.mixed_rows),
        breadth.breadth,
    )
}


def warm_up():
    """Compile or load every kernel, so that no timing includes that."""
    for family, n_columns in (("gaussian", 25), ("gaussian", 40), ("binomial", 25)):
        X, y = simulate(Recipe(300, n_columns, 0, 0, 0, family), 0)
        AICSubsetSelector(family=family, compute_weights=family == "gaussian").fit(X, y)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 101, 102])
    parser.add_argument("--patience", type=float, default=120, help="seconds that a peer gets")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # separation and time limits are part of the problems
    with threadpool_limits(1):
        warm_up()
        for name in options.only:
            SECTIONS[name](options)


if __name__ == "__main__":
    main()
