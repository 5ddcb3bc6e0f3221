"""Akaike weights, importance and averages."""

from benchmarks.datasets import Recipe, simulate
from benchmarks.peers import PEERS, describe
from benchmarks.timing import best_time, duration, print_header, print_row, time_fit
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
