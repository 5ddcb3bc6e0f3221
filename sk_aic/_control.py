"""The clock, the progress bar and the workers of one fit. The only joblib import."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # the one limit in force, once for each of its users


class OutOfTime(Exception):
    """Raised by `Control.check`, and caught by the stage that can give up."""


class Control:
    def __init__(self, max_time: float | None, n_jobs: int | None, verbose: int) -> None:
        self.start = time.time()
        self.deadline = np.inf if max_time is None else self.start + max_time
        self._n_jobs, self._bar = n_jobs, None
        if verbose:
            from tqdm.auto import tqdm

            layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._bar = tqdm(total=1.0, bar_format=layout)

    @property
    def n_workers(self) -> int:
        return effective_n_jobs(self._n_jobs)

    @property
    def expired(self) -> bool:
        return time.time() >= self.deadline

    def check(self) -> None:
        if self.expired:
            raise OutOfTime

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, so that waiting for the compiler does not cost the user a proof."""
        start = time.time()
        yield
        self.deadline += time.time() - start

    @contextmanager
    def reserving(self, seconds: float) -> Iterator[None]:
        """Hold back `seconds`, or half of the time left if that is less, for a later stage."""
        seconds = min(seconds, max(self.deadline - time.time(), 0.0) / 2, 1e9)
        self.deadline -= seconds
        try:
            yield
        finally:
            self.deadline += seconds

    def report(self, stage: str, done: float, best: float, gap: float) -> None:
        """Show progress; `done` is a share from 0 to 1."""
        if self._bar is not None:
            self._bar.set_description(stage, refresh=False)
            self._bar.set_postfix_str(f"best={best:.3f}, gap={gap:.3f}", refresh=False)
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def workers(self, threads: bool) -> Iterator[Callable[[Sequence[Callable[[], Any]]], list]]:
        """A function that runs tasks on the user's joblib backend, or on the kind preferred."""
        options = {"prefer": _preference(threads), "batch_size": 1, "pre_dispatch": "all"}
        with Parallel(self.n_workers, **options) as parallel:
            yield lambda tasks: parallel(delayed(_run)(task) for task in tasks)


def runs_in_threads(prefer_threads: bool) -> bool:
    backend, _ = get_active_backend(prefer=_preference(prefer_threads))
    return bool(getattr(backend, "uses_threads", False))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices here are small: BLAS threads would only fight each other and the workers.

    The limit holds for the whole process, so of overlapping users the last one lifts it.
    """
    with _blas_lock:
        shared = _blas_limits[0] if _blas_limits else None
        _blas_limits.append(shared or _thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _preference(threads: bool) -> str:
    return "threads" if threads else "processes"


def _run(task: Callable[[], Result]) -> Result:
    with one_blas_thread():
        return task()
