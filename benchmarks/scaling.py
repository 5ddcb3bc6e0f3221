"""An estimate, not a measurement, of the search's efficiency on many workers.

    python -m benchmarks.scaling [--columns 104] [--minutes 5] [--workers 16 256]

The real scheduler deals real tasks for that many workers. They run here one after another, each
on the simulated clock of the worker that would be free first, which records their sizes. Their
processor time is stretched so that the whole search stands for one of `--minutes`; more columns
take longer and need less stretching. Memory bandwidth and uneven machines are not modelled.

Efficiency is the speed-up per worker: the share of the time that workers are busy, over the work
done relative to one worker's. That work can be under 100%, if good models are found earlier.
"""

import argparse
import heapq
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.datasets import Recipe, simulate
from benchmarks.timing import duration, print_header, print_row
from sk_aic import AICSubsetSelector, _control
from sk_aic._search import rounds, worker

# Assumed seconds to hand out one task, and for a task's trip to its worker and back.
BACKENDS = {"threads": (1e-4, 0.0), "cluster": (1e-3, 0.02)}


class Simulation:
    """Stands in for the `time` module and for joblib."""

    def __init__(self, n_workers, backend, stretch):
        self.n_workers, self.stretch = n_workers, stretch
        self.dispatch, self.latency = BACKENDS[backend]
        self.rounds = []  # the seconds that each task took
        self._set(0.0, stretch)  # the search starts inline

    def time(self):
        return self._origin + self._pace * (time.process_time() - self._mark)

    monotonic = time

    def _set(self, now, pace):
        self._origin, self._pace, self._mark = now, pace, time.process_time()

    def run_tasks(self, n_workers, dispatch, latency, tasks):
        begin, results, sizes = self.time(), [], []
        free_at = [begin] * n_workers
        for position, task in enumerate(tasks, 1):
            start = max(free_at[0], begin + position * dispatch + latency / 2)
            self._set(start, self.stretch)
            results.append(task())
            sizes.append(self.time() - start)
            heapq.heapreplace(free_at, start + sizes[-1])
        self.rounds.append(sizes)
        self._set(max(free_at) + latency / 2, 1.0)
        return results


def simulated_fit(X, y, n_workers, backend, stretch):
    """The selector, the simulated seconds, and the sizes of each round's tasks."""
    world = Simulation(n_workers, backend, stretch)
    run_tasks = partial(world.run_tasks, n_workers, world.dispatch, world.latency)
    with ExitStack() as stack:
        for replacement in (
            *((module, "time", world) for module in (_control, rounds, worker)),
            (rounds, "runs_in_threads", lambda _: backend == "threads"),
            (_control.Control, "n_workers", n_workers),
            (_control.Control, "workers", lambda *_: nullcontext(run_tasks)),
        ):
            stack.enter_context(patch.object(*replacement))
        selector = AICSubsetSelector(max_time=None).fit(X, y)
    return selector, world.time(), world.rounds


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--columns", type=int, default=104)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=5.0)
    parser.add_argument("--workers", nargs="+", type=int, default=[16, 256])
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    options = parser.parse_args()
    X, y = simulate(Recipe(500, options.columns, 0.9, 10, 2), options.seed)
    AICSubsetSelector().fit(X[:, :30], y)  # compiles
    serial, seconds, _ = simulated_fit(X, y, 1, "threads", 1.0)
    stretch = max(60 * options.minutes / seconds, 1.0)
    print_header(
        f"Estimated efficiency: a search of {duration(seconds)}, stretched {stretch:.1f} times",
        *("backend", "workers", "time", "workers busy", "work done", "efficiency", "rounds"),
    )
    for n_workers in options.workers:
        for backend in options.backends:
            selector, elapsed, sizes = simulated_fit(X, y, n_workers, backend, stretch)
            assert list(selector.results_["terms"]) == list(serial.results_["terms"])
            tasks = np.concatenate(sizes)
            busy, work = tasks.sum() / (n_workers * elapsed), tasks.sum() / (seconds * stretch)
            shares = [f"{share:.0%}" for share in (busy, work, busy / work)]
            print_row(backend, n_workers, duration(elapsed), *shares, len(sizes))


if __name__ == "__main__":
    main()
