"""Tall, wide and unprovable problems."""

import pandas as pd
import polars as pl

from benchmarks.datasets import SIMULATED, Recipe, load, simulate
from benchmarks.peers import PEERS, describe, run_abess, stepwise_score
from benchmarks.timing import duration, peak_bytes, print_header, print_row, proof, time_fit


def tall(options):
    print_header("tall_40", "input", "sk-aic", "extra memory / X", "lmSelect")
    X, y, family = load("tall_40", options.seeds[-1])
    result = PEERS["lmSelect"](X, y, family, options.patience)
    for name, table in (("NumPy", X), ("pandas", pd.DataFrame(X)), ("polars", pl.DataFrame(X))):
        seconds, selector = time_fit(table, y, n_models=1)
        share = f"{peak_bytes(table, y, n_models=1) / X.nbytes:.2f}"
        print_row(name, duration(seconds), share, describe(result, seconds, selector.aic_))
    print_header("Time by rows, 40 columns", "rows", "sk-aic", "per row")
    for n_rows in (10**5, 10**6, 10**7):
        seconds, _ = time_fit(*simulate(SIMULATED["tall_40"]._replace(n_rows=n_rows), 1))
        print_row(f"{n_rows:,}", duration(seconds), f"{seconds / n_rows * 1e9:.0f} ns")


def wide(options):
    print_header("200 rows, 2,000 columns, max_features=3", "seed", "sk-aic")
    for seed in options.seeds:
        seconds, selector = time_fit(*simulate(Recipe(200, 2000, 0.5, 5, 2), seed), max_features=3)
        print_row(seed, f"{duration(seconds)}, {proof(selector)}")


def unprovable(options):
    columns = ("problem", "seed", "sk-aic", "abess is worse by", "stepwise is worse by")
    print_header("The best model with max_time=1", *columns)
    problems = {
        "200 x 2,000, EBIC": (Recipe(200, 2000, 0.5, 8, 3), "ebic"),
        "500 x 100, correlation 0.95": (Recipe(500, 100, 0.95, 20, 3), "aic"),
        "1,000 x 250, shared factors": (Recipe(1000, 250, None, 30, 5), "aic"),
        "1,000 x 500, correlation 0.9": (Recipe(1000, 500, 0.9, 30, 5), "aic"),
    }
    for name, (recipe, criterion) in problems.items():
        for seed in options.seeds:
            X, y = simulate(recipe, seed)
            seconds, selector = time_fit(X, y, criterion=criterion, max_time=1)
            ours, max_size = selector.criterion_value_, min(selector.max_features_, 250)
            abess = run_abess(X, y, criterion=criterion, max_size=max_size)
            print_row(
                *(name, seed, f"{duration(seconds)}, {proof(selector)}"),
                f"{round(abess.aic - ours, 2) + 0:.2f}" if abess else "skipped: not installed",
                f"{round(stepwise_score(X, y, criterion, max_size) - ours, 2) + 0:.2f}",
            )
