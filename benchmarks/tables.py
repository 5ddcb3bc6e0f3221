"""Default fits of real tables, beside MASS's `stepAIC`, which proves nothing."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.peers import time_script
from benchmarks.real_tables import FURTHER_TABLES, TABLES, load_table
from benchmarks.search import one_and_two_jobs
from benchmarks.timing import duration, print_header, print_row, proof, time_fit, times

PATIENCE = 60  # seconds for `stepAIC`: the selector's default `max_time`
SHORT = 3


def run_step(X, y, family):
    with tempfile.TemporaryDirectory() as folder:
        X.assign(_response=y).to_csv(file := Path(folder, "rows.csv"), index=False)
        step = time_script("tables.R", family, file, patience=PATIENCE)
    if step is None:
        raise SystemExit("This section needs Rscript on the PATH.")
    return step


def excess(aic, selector):
    return "" if np.isnan(aic) else f"{round(aic - selector.aic_, 2) + 0:.2f}"


def race(title, tables):
    columns = ("family", "rows × terms", "sk-aic", "stepAIC", "ratio", "its AIC is higher by")
    print_header(title, "table", *columns, f"ours with `max_time={SHORT}` by")
    ratios, proofs = {}, []
    for name, table in tables.items():
        X, y = load_table(table)
        seconds, selector = time_fit(X, y, family=table.family)
        hurried = ""
        if seconds > SHORT / 2:
            hurried = excess(time_fit(X, y, family=table.family, max_time=SHORT)[1].aic_, selector)
        step = run_step(X, y, table.family)
        ratios[name] = step.seconds / seconds
        proofs += [seconds] * selector.is_optimal_
        print_row(
            *(name, table.family, "{:,} × {}".format(*X.shape)),
            duration(seconds) + ("" if selector.is_optimal_ else f", {proof(selector)}"),
            ("over " if np.isnan(step.aic) else "") + duration(step.seconds),
            times(ratios[name]),
            "" if table.family == "gamma" else excess(step.aic, selector),  # R's shape is rough
            hurried,
        )
    logistic = [ratio for name, ratio in ratios.items() if tables[name].family == "binomial"]
    print(
        f"\nProved {len(proofs)} of {len(tables)}, {sum(s < SHORT for s in proofs)} within "
        f"{SHORT} s. Geometric mean {times(geometric_mean(ratios.values()))}; of the logistic "
        f"tables {times(geometric_mean(logistic))}."
    )


def real_tables(options):
    race("Real tables", TABLES)


def further_tables(options):
    race("Further tables", FURTHER_TABLES)


def two_threads_on_tables(options):
    print_header("Real tables that take seconds", "table", "family", "one thread", "n_jobs=2")
    for name in ("ames", "ames_gamma", "cells", "callback", "accounts"):
        family = TABLES[name].family
        print_row(name, family, *one_and_two_jobs(*load_table(TABLES[name]), family=family))
