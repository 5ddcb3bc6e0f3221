"""Akaike weights, importance and averages."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.datasets import Recipe, simulate
from benchmarks.peers import PEERS, describe, run_script
from benchmarks.timing import best_time, duration, print_header, print_row, time_fit, times
from sk_aic import AICSubsetSelector


def with_averages(X, y, **parameters):
    selector = AICSubsetSelector(compute_weights=True, **parameters).fit(X, y)
    selector.coefficients("full")
    return selector


def full_table(options):
    print_header("All 4,096 models, weights and averages", "family", "seed", "sk-aic", "MuMIn")
    for family in ("gaussian", "binomial", "negative_binomial"):
        seed = options.seeds[-1]
        X, y = simulate(Recipe(200, 12, 0.5, 4, 1, family), seed)
        seconds, selector = best_time(
            lambda X=X, y=y, family=family: with_averages(X, y, family=family, n_models="all")
        )
        result = PEERS["MuMIn"](X, y, family, options.patience)
        print_row(family, seed, duration(seconds), describe(result, seconds, selector.aic_))


def sums(options):
    columns = ("26 noise terms, exact", "with averages", "60 terms, sampled", "largest error")
    print_header("Sums over all candidates", "seed", *columns)
    for seed in options.seeds:
        X, y = simulate(Recipe(500, 26, 0, 0, 0), seed)
        exact, _ = time_fit(X, y, compute_weights=True)
        averaged, _ = best_time(lambda X=X, y=y: with_averages(X, y))
        per_model = [f"{seconds / 2**26 * 1e9:.3g} ns a model" for seconds in (exact, averaged)]
        X, y = simulate(Recipe(500, 60, 0.5, 10, 2), seed)
        sampled, selector = time_fit(X, y, compute_weights=True)
        print_row(seed, *per_model, duration(sampled), f"{max(selector.importance_error_):.2g}")


def average_in_r(X, y):
    """MuMIn's seconds for ranking and for averaging, then each row's estimate and error."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(table := Path(folder, "table.csv"), np.column_stack([X, y]), delimiter=",")
        printed = run_script("inference.R", table)
    return None if printed is None else np.loadtxt(printed.splitlines())


def averaged_intervals(options):
    """Our time holds the whole fit. The ratio leaves out `dredge`, which R must also run."""
    columns = ("sk-aic: fit, predict_interval", "MuMIn: model.avg, predict", "ratio", "dredge")
    print_header("Averaged intervals for 200 rows, over 4,096 Gaussian models", "seed", *columns)
    seed = options.seeds[-1]
    X, y = simulate(Recipe(200, 12, 0.5, 4, 1), seed)
    seconds, ours = best_time(lambda: AICSubsetSelector(average=True).fit(X, y).predict_interval(X))
    if (printed := average_in_r(X, y)) is None:
        print_row(seed, duration(seconds), "skipped: not installed", "", "")
        return
    (ranking, averaging), theirs = printed[0], printed[1:].T
    np.testing.assert_allclose([ours["estimate"], ours["std_error"]], theirs, rtol=1e-7, atol=1e-9)
    peer = duration(averaging), times(averaging / seconds), duration(ranking)
    print_row(seed, duration(seconds), *peer)
