"""A finished search gives the same result on every joblib backend."""

import os
import threading
import time
from contextlib import contextmanager

import fuzz
import joblib
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

from sk_aic import AICSubsetSelector
from sk_aic._control import Control
from sk_aic._search import rounds, worker


def problem(n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, n_columns)).cumsum(axis=1)
    return X, X[:, ::3].sum(axis=1) / 20 + rng.normal(size=150)


def fit(data, n_jobs):
    return AICSubsetSelector(n_jobs=n_jobs, compute_weights=False, max_time=None).fit(*data)


def assert_same(selector, expected):
    assert selector.is_optimal_
    assert list(selector.results_["terms"]) == list(expected.results_["terms"])
    assert selector.results_["criterion"] == pytest.approx(expected.results_["criterion"], abs=1e-8)


@pytest.fixture(scope="module")
def data():
    return problem(56)


@pytest.fixture(scope="module")
def serial(data):
    return fit(data, 1)


@pytest.fixture
def outcomes(monkeypatch):
    """Sends even a short search to the workers, in brief rounds, and lists who ran each task."""
    monkeypatch.setattr(rounds, "THREAD_START_SECONDS", 0.0)
    monkeypatch.setattr(rounds, "PROCESS_START_SECONDS", 0.0)
    monkeypatch.setattr(rounds, "round_seconds", lambda *_: 0.01)
    runners, workers = [], Control.workers

    @contextmanager
    def signed_workers(control, threads):
        def run_signed(tasks):
            results = run_tasks(
                [lambda t=t: (t(), os.getpid(), threading.get_ident()) for t in tasks]
            )
            runners.extend(result[1:] for result in results)
            return [result[0] for result in results]

        with workers(control, threads) as run_tasks:
            yield run_signed

    monkeypatch.setattr(Control, "workers", signed_workers)
    return runners


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        c.run(exec, "import sk_aic._search.rounds", {})
        yield c


def test_threads(data, serial, outcomes):
    assert_same(fit(data, 2), serial)
    assert len(set(outcomes)) >= 2


def test_loky(data, serial, outcomes):
    with joblib.parallel_config(backend="loky"):
        assert_same(fit(data, 2), serial)
    assert outcomes and os.getpid() not in dict(outcomes)


def test_dask_keeps_both_workers_busy(client, data, serial, outcomes):
    with joblib.parallel_config(backend="dask"):
        assert_same(fit(data, None), serial)
    for pid in client.run(os.getpid).values():
        assert sum(runner == pid for runner, _ in outcomes) >= 3


def test_dask_survives_a_killed_worker(client, data, serial, outcomes):
    victim, ran_before = next(iter(client.run(os.getpid).values())), []

    def kill_once_it_has_worked():
        while victim not in dict(outcomes) and not is_over.is_set():
            time.sleep(0.001)
        time.sleep(0.01)  # into the next round
        psutil.Process(victim).kill()
        ran_before.append(len(outcomes))

    is_over, killer = threading.Event(), threading.Thread(target=kill_once_it_has_worked)
    killer.start()
    try:
        with joblib.parallel_config(backend="dask"):
            assert_same(fit(data, None), serial)
    finally:
        is_over.set()
        killer.join()
    assert 0 < ran_before[0] < len(outcomes)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_nested_in_parallel_cross_validation(backend, outcomes):
    data, selector = problem(40), AICSubsetSelector(compute_weights=False)
    expected = cross_val_score(selector, *data, cv=2)
    with joblib.parallel_config(backend=backend):
        scores = cross_val_score(selector.set_params(n_jobs=2), *data, cv=2, n_jobs=2)
    assert scores == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("design", ["correlated", "groups", "one_hot", "ties", "wide"])
def test_a_search_dealt_node_by_node_equals_brute_force(design, outcomes, monkeypatch):
    monkeypatch.setattr(worker, "WORK_PER_CALL", 2e4)
    monkeypatch.setattr(rounds, "round_seconds", lambda *_: 1e-4)
    assert any(fuzz.check(fuzz.make_case(s, design), "unguided_tree", n_jobs=3) for s in range(4))
    assert len(outcomes) > 4


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_frontier_of_a_hopeless_search_stays_bounded(n_jobs, outcomes, monkeypatch):
    monkeypatch.setattr(rounds, "LARGEST_FRONTIER", 100)
    sizes = []
    monkeypatch.setattr(rounds.Search, "_report", lambda s: sizes.append(len(s.nodes.states)))
    with pytest.warns(ConvergenceWarning):
        AICSubsetSelector(n_jobs=n_jobs, max_time=1.0, max_features=20).fit(*problem(200))
    # The last round below the limit may add a stack of 20 nodes for each task.
    assert len(sizes) > 2
    assert max(sizes) <= 100 + 20 * rounds.TASKS_PER_WORKER * n_jobs
