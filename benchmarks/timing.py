"""Measuring and printing."""

import time
import tracemalloc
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


def peak_bytes(X, y, **parameters):
    tracemalloc.start()
    AICSubsetSelector(**parameters).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(small, large, **parameters):
    """The time for each (X, y), then how much the time and the memory grow."""
    seconds = [time_fit(*rows, **parameters)[0] for rows in (small, large)]
    peaks = [peak_bytes(*rows, **parameters) for rows in (small, large)]
    return *map(duration, seconds), *(times(after / before) for before, after in (seconds, peaks))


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
