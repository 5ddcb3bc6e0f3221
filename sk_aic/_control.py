"""The clock, the progress bar and the workers of one fit. The only joblib import."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
RunTasks = Callable[[Sequence[Callable[[], Any]]], list[Any]]

_TICK_SECONDS = 0.25  # between redrawings of the progress bar

_blas_owner = threading.Lock()
_warnings_owner = threading.RLock()


class OutOfTime(Exception):
    """Raised by `Clock.check`, and caught by the stage that can give up."""


class Clock:
    """A deadline that does not follow the time of day."""

    def __init__(self, seconds: float = np.inf) -> None:
        self.deadline = time.monotonic() + float(seconds)

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.left <= 0

    def check(self) -> None:
        if self.expired:
            raise OutOfTime

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that waiting for the compiler does not cost the user a proof."""
        start = time.monotonic()
        yield
        self.deadline += time.monotonic() - start

    @contextmanager
    def reserving(self, seconds: float) -> Iterator[None]:
        """Hold back `seconds`, or half of the time left if that is less, for a later stage."""
        seconds = min(seconds, max(self.left, 0.0) / 2) if self.deadline < np.inf else 0.0
        self.deadline -= seconds
        try:
            yield
        finally:
            self.deadline += seconds


NEVER = Clock()


class Control(Clock):
    def __init__(self, seconds: float, n_jobs: int | None, verbose: int) -> None:
        super().__init__(seconds)
        self._n_jobs, self._bar = n_jobs, None
        if verbose:
            from tqdm.auto import tqdm

            layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._bar = tqdm(total=1.0, bar_format=layout, miniters=0)
            self._closed = threading.Event()
            self._ticker = threading.Thread(target=self._tick, args=[self._bar], daemon=True)
            self._ticker.start()

    @property
    def n_workers(self) -> int:
        return int(effective_n_jobs(self._n_jobs))

    @property
    def shows_progress(self) -> bool:
        return self._bar is not None

    def report(self, stage: str, done: float, **figures: float) -> None:
        """Show progress; `done` is a share from 0 to 1."""
        if self._bar is not None:
            self._bar.set_description(stage, refresh=False)
            shown = ", ".join(f"{name}={value:.3f}" for name, value in figures.items())
            self._bar.set_postfix_str(shown, refresh=False)
            self._bar.n = done
            self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._closed.set()
            self._ticker.join()
            self._bar.close()

    def _tick(self, bar: Any) -> None:
        """The elapsed time runs on while the work waits for the compiler, a fit or a worker."""
        while not self._closed.wait(_TICK_SECONDS):
            bar.refresh()

    @contextmanager
    def workers(self, threads: bool) -> Iterator[RunTasks]:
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

    The limit holds for the whole process, and only the thread that set it can lift it. So of
    overlapping users the first sets and lifts it, and the others leave it alone.
    """
    pools = _blas_pools()
    is_single = all(pool.num_threads == 1 for pool in pools.lib_controllers)
    if is_single or not _blas_owner.acquire(blocking=False):
        yield
        return
    try:
        with pools.limit(limits=1):
            yield
    finally:
        _blas_owner.release()


@contextmanager
def silence() -> Iterator[None]:
    """Filters hold for the whole process, so our other threads hold their warnings meanwhile."""
    with _warnings_owner, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def warn(warning: Warning) -> None:
    """Points at the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("sk_aic"):
        frame, level = frame.f_back, level + 1
    with _warnings_owner:
        warnings.warn(warning, stacklevel=level)


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _preference(threads: bool) -> str | None:
    """Processes are joblib's default. Asking for them would clash with `require="sharedmem"`."""
    return "threads" if threads else None


def _run(task: Callable[[], Result]) -> Result:
    with one_blas_thread():
        return task()
