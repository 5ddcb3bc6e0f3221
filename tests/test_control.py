"""Time limits, Ctrl-C, `tol` and the progress bar."""

import _thread
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import fuzz
import numba
import numpy as np
import oracle
import pytest
from joblib import parallel_config
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from support import taking, ticking_clock, weighing_by
from threadpoolctl import threadpool_info, threadpool_limits

from sk_aic import AICSubsetSelector, _control
from sk_aic._control import Control
from sk_aic._plan import Method
from sk_aic._search import rounds, worker

PATIENCE = 10.0  # seconds; far above what a stop takes, and far below what a proof would


@pytest.fixture(scope="module")
def hopeless():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 150)).cumsum(axis=1)
    y = X[:, ::10].sum(axis=1) / 15 + rng.normal(size=400)
    AICSubsetSelector(compute_weights=False).fit(X[:, :30], y)  # compiles
    return X, y


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_max_time_stops_the_search(hopeless, n_jobs):
    start = time.time()
    with pytest.warns(ConvergenceWarning, match="max_time=0.4"):
        selector = AICSubsetSelector(max_time=0.4, n_jobs=n_jobs).fit(*hopeless)
    assert time.time() - start < PATIENCE
    assert not selector.is_optimal_
    assert 0 < selector.optimality_gap_ < np.inf
    assert len(selector.results_["terms"]) == 10


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_search_and_its_threads(hopeless, n_jobs):
    X, y = hopeless
    selector = AICSubsetSelector(n_jobs=n_jobs).fit(X[:, :3], y)
    before, start = set(threading.enumerate()), time.time()
    timer = threading.Timer(0.4, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        selector.fit(X, y)
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE)
    assert time.time() - start < PATIENCE
    with pytest.raises(NotFittedError):
        selector.predict(X)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial", "cox"])
@pytest.mark.parametrize("design", ["correlated", "groups", "one_hot"])
def test_a_search_stopped_anywhere_has_a_valid_gap(design, family):
    gaps = []
    for seed in range(4):
        case = fuzz.make_case(seed, design, 11 if family == "gaussian" else 6, family, n_models=3)
        answer = oracle.solve(case.question)
        for max_time in np.geomspace(0.01, 1, 12):
            with ticking_clock():
                if selector := fuzz.check(case, "unguided_tree", answer, max_time=max_time):
                    gaps.append(selector.optimality_gap_)
    assert 3 <= np.count_nonzero(gaps) < len(gaps)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("design", ["correlated", "groups", "one_hot"])
def test_a_search_that_pauses_at_every_node_is_exact(design, family):
    cases = [fuzz.make_case(seed, design, family=family) for seed in range(6)]
    with ticking_clock():
        assert any([fuzz.check(case, "unguided_tree", max_time=None) for case in cases])


@pytest.mark.parametrize("tol", [0.5, 5.0])
def test_tol_bounds_the_gap(tol):
    n_missed = 0
    for seed in range(60):
        case = fuzz.make_case(seed, "correlated", parsimony_margin=0.0, n_models=1 + seed % 2)
        answer = oracle.solve(case.question)
        if selector := fuzz.check(case, "unguided_tree", answer, tol=tol):
            n_missed += selector.criterion_value_ > answer.scores.min() + 0.01
    assert n_missed > 0


@pytest.mark.filterwarnings("error")
def test_a_wide_tol_ends_a_hopeless_search_without_a_warning(hopeless):
    selector = AICSubsetSelector(tol=200.0).fit(*hopeless)
    assert not selector.is_optimal_
    assert 0 < selector.optimality_gap_ <= 200


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_bar_shows_the_best_score_and_the_gap(hopeless, capsys):
    selector = AICSubsetSelector(max_time=0.3, verbose=1).fit(*hopeless)
    shown = capsys.readouterr()
    assert f"best={selector.aic_:.3f}, gap={selector.optimality_gap_:.3f}" in shown.err
    assert shown.out == ""


def test_there_is_no_bar_by_default(hopeless, capsys):
    AICSubsetSelector().fit(hopeless[0][:, :20], hopeless[1])
    assert capsys.readouterr() == ("", "")


def test_the_bar_is_redrawn_while_nothing_reports():
    control, redrawn = Control(np.inf, None, verbose=1), threading.Semaphore(0)
    with patch.object(control._bar, "refresh", redrawn.release):
        assert redrawn.acquire(timeout=PATIENCE) and redrawn.acquire(timeout=PATIENCE)
    control.close()
    assert not control._ticker.is_alive()


@pytest.mark.filterwarnings("error")
def test_a_deadline_does_not_follow_the_time_of_day(hopeless):
    X, y = hopeless
    with patch("time.time", partial(next, count(0, 3600))):
        assert AICSubsetSelector().fit(X[:, :30], y).is_optimal_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("estimator", "width"), [(None, 150), (Ridge(), 3)])
def test_a_caller_may_require_shared_memory(hopeless, estimator, width):
    X, y = hopeless
    with parallel_config(require="sharedmem"):
        assert AICSubsetSelector(estimator, n_jobs=2, max_time=0.4).fit(X[:, :width], y).best_terms_


@pytest.mark.filterwarnings("error")
def test_compiling_on_a_worker_does_not_count_towards_max_time(hopeless, monkeypatch):
    waited = [0.0]
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + waited[0], time=time.time)
    for module in (_control, rounds, worker):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(worker, "load_kernels", lambda _: waited.__setitem__(0, 1000.0))
    monkeypatch.setattr(rounds, "THREAD_START_SECONDS", 0.0)
    with taking("unguided_tree"):
        selector = AICSubsetSelector(n_jobs=2).fit(hopeless[0][:, :30], hopeless[1])
    assert waited[0] and selector.is_optimal_


def test_sampling_leaves_the_callers_generators_alone(hopeless):
    seed, draw = numba.njit(lambda: np.random.seed(1)), numba.njit(lambda: np.random.random())  # noqa: NPY002
    seed()
    expected = draw()
    seed()
    with weighing_by(Method.SAMPLE):
        selector = AICSubsetSelector(compute_weights=True).fit(hopeless[0][:, :8], hopeless[1])
    assert selector.importance_error_.any() and draw() == expected


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_in_threads_restore_the_blas_threads(hopeless):
    X, y = hopeless
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(3) as pool:
        before = blas_threads()
        list(pool.map(lambda width: AICSubsetSelector().fit(X[:, :width], y), range(10, 30)))
        assert blas_threads() == before


LIMIT_AFTER_A_FIT = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from sk_aic import AICSubsetSelector

def limited():
    with threadpool_limits(3, user_api="blas"):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

X = np.random.default_rng(0).normal(size=(30, 4))
AICSubsetSelector().fit(X[:, 1:], X[:, 0])
assert ThreadPoolExecutor(1).submit(limited).result() == {3}
"""


def test_the_callers_own_limit_in_another_thread_works_after_a_fit():
    subprocess.run([sys.executable, "-c", LIMIT_AFTER_A_FIT], check=True)
