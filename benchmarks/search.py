"""The proved search, beside the other exact solvers."""

import os
import subprocess
import sys
import tempfile

from sklearn.linear_model import LinearRegression

from benchmarks.datasets import SIMULATED, Recipe, load, simulate
from benchmarks.peers import PEERS, describe
from benchmarks.timing import (
    best_time,
    duration,
    print_header,
    print_ratios,
    print_row,
    proof,
    time_fit,
    times,
)

GAUSSIAN = (
    *("digits_61", "diabetes_48", "diabetes_56", "few_rows_50", "noise_50", "ar05_60"),
    *("ar09_60", "factors_50", "half_true_100", "half_true_140"),
)
HARD = ("diabetes_64", "noise_160", "long_300", "half_true_200", "ar05_120")
OTHER_FAMILIES = ("logistic_30", "logistic_40", "logistic_tall_20", "poisson_30", "poisson_40")

FIRST_FIT = """
import time, numpy as np, sk_aic
X = np.random.default_rng(0).standard_normal((200, {} + 1))
start = time.perf_counter()
sk_aic.AICSubsetSelector(family={!r}).fit(X[:, 1:], 1.0 * (X[:, 0] > 0))
print(time.perf_counter() - start)
"""


def race(names, peers, options, **parameters):
    """A table per seed. The summary is of the ratios to the first peer."""
    ratios = {}  # real data has no seed, so its ratios carry over
    for seed in options.seeds:
        fresh = [name for name in names if name in SIMULATED or seed == options.seeds[0]]
        if not fresh:
            return
        print_header(f"Seed {seed}, {parameters}", "problem", "sk-aic", *peers)
        for name in fresh:
            X, y, family = load(name, seed)
            seconds, selector = time_fit(X, y, family=family, **parameters)
            results = [PEERS[peer](X, y, family, options.patience) for peer in peers]
            cells = [describe(result, seconds, selector.aic_) for result in results]
            print_row(name, f"{duration(seconds)}, {proof(selector)}", *cells)
            if results[0]:  # for a stopped peer this is a lower bound
                ratios[name] = results[0].seconds / seconds
        print_ratios(seed, list(ratios.values()))


def gaussian(options):
    race(GAUSSIAN, ["lmSelect", "abess"], options, n_models=1)


def top_ten(options):
    race(GAUSSIAN, ["lmSelect, nbest=10"], options, n_models=10)


def per_size(options):
    names = ("cancer_30", "diabetes_40", "few_rows_50", "factors_50", "noise_50")
    race(names, ["lmSubsets"], options, per_size=True, n_models=1)


def leaps(options):
    race(("cancer_30", "diabetes_40"), ["leaps", "lmSelect"], options, n_models=1)


def families(options):
    race(OTHER_FAMILIES, ["BranchGLM"], options, n_models=1)


def one_and_two_jobs(X, y, **parameters):
    one, first = time_fit(X, y, **parameters)
    two, second = time_fit(X, y, n_jobs=2, **parameters)
    parallel = f"{duration(two)} ({times(one / two)}), {proof(second)}"
    return f"{duration(one)}, {proof(first)}", parallel


def hard(options):
    print_header("Too hard for peers, n_models=1", "problem", "seed", "one thread", "n_jobs=2")
    for name in (*HARD, "logistic_60"):
        for seed in options.seeds[: None if name in SIMULATED else 1]:
            X, y, family = load(name, seed)
            print_row(name, seed, *one_and_two_jobs(X, y, family=family, n_models=1))


def two_threads(options):
    print_header("Searches of a second or more", "problem", "seed", "one thread", "n_jobs=2")
    problems = [("diabetes_64", "", *load("diabetes_64")[:2])]
    for seed in options.seeds:
        problems += [
            ("noise, 1,000 x 175", seed, *simulate(Recipe(1000, 175, 0, 0, 0), seed)),
            ("correlation 0.9, 500 x 90", seed, *simulate(Recipe(500, 90, 0.9, 10, 2), seed)),
        ]
    for name, seed, X, y in problems:
        print_row(name, seed, *one_and_two_jobs(X, y))


def interactions(options):
    print_header("12 main effects and all 66 pairs, 500 rows", "seed", "defaults")
    formula = "({})**2".format(" + ".join(f"x{column}" for column in range(12)))
    for seed in options.seeds:
        X, y = simulate(Recipe(500, 12, 0.5, 5, 2), seed)
        y += 0.3 * (X[:, 0] * X[:, 1] + X[:, 2] * X[:, 7] - X[:, 4] * X[:, 9])
        seconds, selector = time_fit(X, y, formula=formula)
        print_row(seed, f"{duration(seconds)}, {proof(selector)}")


def small(options):
    columns = ("defaults", "compute_weights=False", "LinearRegression().fit", "mlxtend")
    print_header("small_12", "seed", *columns)
    for seed in options.seeds:
        X, y, family = load("small_12", seed)
        seconds, selector = time_fit(X, y)
        unweighed, _ = time_fit(X, y, compute_weights=False)
        plain, _ = best_time(lambda X=X, y=y: LinearRegression().fit(X, y))
        peer = describe(PEERS["mlxtend"](X, y, family, options.patience), seconds, selector.aic_)
        print_row(seed, *map(duration, (seconds, unweighed, plain)), peer)


def first_fit(options):
    print_header("The first fit of a process", "family", "columns", "new install", "later")
    for family, n_columns in (
        ("gaussian", 12),
        ("gaussian", 20),
        ("gaussian", 40),
        ("binomial", 25),
    ):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_FIT.format(n_columns, family)]
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            outputs = [subprocess.check_output(command, env=environment) for _ in range(2)]
        print_row(family, n_columns, *(duration(float(output)) for output in outputs))
