"""Time limits, Ctrl-C, `tol` and the progress bar."""

import _thread
import threading
import time
import warnings
from itertools import count
from types import SimpleNamespace

import fuzz
import numpy as np
import oracle
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from threadpoolctl import threadpool_info, threadpool_limits

from sk_aic import AICSubsetSelector, _control
from sk_aic._search import nodes, rounds

PATIENCE = 10.0  # seconds; far above what a stop takes, and far below what a proof would


@pytest.fixture(scope="module")
def hopeless():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 150)).cumsum(axis=1)
    y = X[:, ::10].sum(axis=1) / 15 + rng.normal(size=400)
    AICSubsetSelector(compute_weights=False).fit(X[:, :20], y)  # compiles
    return X, y


@pytest.fixture
def ticking_clock(monkeypatch):
    """Each look at the clock takes a millisecond, and there is one after every node."""
    ticks = count()
    clock = SimpleNamespace(time=lambda: next(ticks) / 1000)
    for module in (_control, rounds, nodes):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(nodes, "_WORK_PER_CALL", 1.0)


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


@pytest.mark.parametrize("design", ["correlated", "groups", "duplicates", "one_hot", "wide"])
def test_a_search_stopped_anywhere_has_a_valid_gap(ticking_clock, design):
    n_stopped = n_missed = 0
    for seed in range(40):
        case = fuzz.make_case(seed, design, parsimony_margin=0.0, n_models=3)
        answer = oracle.solve(case.question)
        try:
            with fuzz.taking("unguided_tree"), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                selector = AICSubsetSelector(**case.options, compute_weights=False)
                selector.set_params(max_time=0.02 + 0.002 * seed)
                selector.fit(case.X, case.question.y, case.question.weights)
        except ValueError as error:
            assert "max_time" in str(error) or not answer.ranked
            continue
        excess = selector.criterion_value_ - answer.scores.min()
        assert excess <= selector.optimality_gap_ + case.precision
        has_warned = any(warning.category is ConvergenceWarning for warning in caught)
        assert has_warned != selector.is_optimal_
        if selector.is_optimal_:
            assert [fuzz.subset_of(case, t) for t in selector.results_["terms"]] == answer.ranked
        n_stopped, n_missed = n_stopped + has_warned, n_missed + (excess > 0.01)
    assert n_stopped >= 5 and n_missed >= 2


@pytest.mark.parametrize("design", ["correlated", "groups", "one_hot"])
def test_a_search_that_pauses_at_every_node_is_exact(ticking_clock, design):
    assert sum(fuzz.check(fuzz.make_case(seed, design), "unguided_tree") for seed in range(10))


@pytest.mark.parametrize("tol", [0.5, 5.0])
def test_tol_bounds_the_gap(tol):
    n_missed = 0
    for seed in range(60):
        case = fuzz.make_case(seed, "correlated", parsimony_margin=0.0, n_models=1 + seed % 2)
        answer = oracle.solve(case.question)
        if answer.ranked:
            selector = fuzz.fit(case, "unguided_tree", tol=tol)
            excess = selector.criterion_value_ - answer.scores.min()
            assert excess - case.precision <= selector.optimality_gap_ <= tol
            assert selector.is_optimal_ == (selector.optimality_gap_ == 0)
            n_missed += excess > 0.01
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


def test_overlapping_fits_restore_the_blas_threads():
    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        first, second = _control.one_blas_thread(), _control.one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {1}
        second.__exit__(None, None, None)
        assert threadpool_info() == before
