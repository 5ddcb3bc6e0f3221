"""Memory, and the work that is done between looks at the clock or after the last."""

import tracemalloc

import numpy as np
import pytest
from responses import NEWTON, respond, table
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from support import ticking_clock

from sk_aic import AICSubsetSelector
from sk_aic._fitters import firth, newton


def peak_bytes(X, y, **parameters):
    tracemalloc.start()
    try:
        AICSubsetSelector(**parameters).fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_memory_does_not_grow_as_rows_times_classes_squared(family):
    rng, n_rows, n_classes = np.random.default_rng(0), 20_000, 100
    X, y = rng.normal(size=(n_rows, 2)), rng.integers(n_classes, size=n_rows)
    assert peak_bytes(X, y, family=family, min_features=2) < 15 * 8 * n_rows * n_classes


@pytest.mark.parametrize("family", NEWTON[NEWTON.index("cox") :])
def test_memory_grows_no_faster_than_the_rows(family):
    small, large = (
        peak_bytes(*table(family, n), family=family, min_features=4) for n in (1500, 15000)
    )
    assert large < 11 * small


@pytest.mark.parametrize("family", NEWTON)
def test_every_newton_step_looks_at_the_clock(family, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 40))
    steps = record_calls(monkeypatch, newton, "newton_move")
    with ticking_clock(), pytest.warns(ConvergenceWarning, match="max_time"):
        AICSubsetSelector(family=family, max_time=0.004).fit(X, respond(family, X[:, 0], rng))
    assert sum(task.batch.columns.shape[1] > 1 for task, *_ in steps) <= 4  # the rest are null fits


def test_a_large_firth_fit_is_cut_short_after_the_time_limit(monkeypatch):
    X, y = load_digits(return_X_y=True)
    X, steps = X[:, X.std(axis=0) > 2], record_calls(monkeypatch, firth, "_adjusted_gradient")
    selector = AICSubsetSelector(family="multinomial", min_features=X.shape[1], max_time=1e-3)
    with pytest.warns(UserWarning, match="Separation"), pytest.warns(ConvergenceWarning):
        selector.fit(X, y)
    assert len(steps) < 12 and selector.score(X, y) > 0.95
