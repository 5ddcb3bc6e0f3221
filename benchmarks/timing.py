"""Measuring and printing."""

import time
from statistics import geometric_mean

from sk_aic import AICSubsetSelector


def best_time(call):
    """The quickest of up to 20 calls that together take about half a second, and a result."""
    seconds = []
    while sum(seconds) < 0.5 and len(seconds) < 20:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def time_fit(X, y, **parameters):
    """Seconds for a whole `fit`, and the fitted selector."""
    return best_time(lambda: AICSubsetSelector(**parameters).fit(X, y))


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2f}x"


def proof(selector):
    return "proved" if selector.is_optimal_ else f"gap {selector.optimality_gap_:.3g}"


def print_ratios(seed, ratios):
    if ratios:
        mean, lowest = times(geometric_mean(ratios)), times(min(ratios))
        print(f"\nSeed {seed}: geometric mean {mean}, lowest {lowest}.")
