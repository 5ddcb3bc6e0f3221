"""Runs other tools on a problem. Each gives its seconds and the AIC of the model it chose."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from benchmarks.timing import best_time, duration, times

NOT_INSTALLED = 3  # the exit status of a script that lacks a package


class Result(NamedTuple):
    seconds: float
    aic: float  # NaN if it was stopped at `seconds`


def run_script(name, *arguments, timeout=None):
    """What it prints, by the first Rscript on the PATH that has its packages. None if none has."""
    script, one_thread = Path(__file__).with_name(name), ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    for rscript in filter(None, (shutil.which("Rscript", path=p) for p in os.get_exec_path())):
        done = subprocess.run(
            [rscript, script, *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            timeout=timeout,
            env=os.environ | dict.fromkeys(one_thread, "1"),
        )
        if done.returncode != NOT_INSTALLED:
            done.check_returncode()
            return done.stdout
    return None


def time_script(name, *arguments, patience):
    """For a script that ends by printing its seconds and its AIC."""
    try:
        printed = run_script(name, *arguments, timeout=patience + 1)  # R starts within a second
    except subprocess.TimeoutExpired:
        return Result(patience, np.nan)
    return None if printed is None else Result(*map(float, printed.split()[-2:]))


def run_in_r(package, call, X, y, family, patience):
    with tempfile.TemporaryDirectory() as folder:
        X.T.tofile(Path(folder, "X"))
        y.tofile(Path(folder, "y"))
        return time_script("peers.R", package, call, family, folder, patience=patience)


def models_in_r(call, family, X, y, n_free):
    """The seconds, and the AIC of each model by its terms. A column g is a grouping."""
    response = {name: y[name] for name in y.dtype.names} if y.dtype.names else {"y": y}
    with tempfile.TemporaryDirectory() as folder:
        rows = X.assign(**response).replace({"event": {True: 1, False: 0}})
        rows.to_csv(Path(folder, "table.csv"), index=False)
        if (printed := run_script("models.R", call, family, folder, n_free)) is None:
            return None
        models = pd.read_csv(Path(folder, "models.csv")).to_numpy()
    terms = X.columns.drop("g", errors="ignore")
    return float(printed.split()[-1]), {tuple(terms[m[:-1] > 0]): m[-1] for m in models}


def against_dredge(selector, seconds, X, y, n_free):
    """Its time for all the selector's models, the ratio, and the largest difference in AIC."""
    if (peer := models_in_r("dredge", selector.family, X, np.asarray(y), n_free)) is None:
        return "skipped: not installed", "", ""
    own = dict(zip(selector.results_["terms"], selector.results_["criterion"], strict=True))
    difference = np.nanmax([abs(own[terms] - aic) for terms, aic in peer[1].items()])
    total = peer[0] * len(own) / len(peer[1])
    source = f", scaled from {len(peer[1])} models" * (len(peer[1]) < len(own))
    return duration(total) + source, times(total / seconds), f"{difference:.1g}"


def gaussian_score(X, y, columns, criterion="aic"):
    design = np.column_stack([np.ones(len(y)), X[:, columns]])
    rss = np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)
    n, size = len(y), design.shape[1] - 1
    return n * (1 + np.log(2 * np.pi * rss / n)) + penalty(size, *X.shape, criterion)


def penalty(size, n_rows, n_columns, criterion):
    if criterion == "aic":
        return 2 * (size + 2)
    log_subsets = np.log((n_columns - np.arange(size)) / (1 + np.arange(size))).sum()
    return np.log(n_rows) * (size + 2) + 2 * log_subsets


def run_abess(X, y, family=None, patience=None, criterion="aic", max_size=None):
    if not find_spec("abess"):
        return None
    from abess import LinearRegression as Abess

    sizes = range((max_size or X.shape[1]) + 1)
    seconds, fit = best_time(lambda: Abess(support_size=sizes, ic_type=criterion).fit(X, y))
    return Result(seconds, gaussian_score(X, y, fit.coef_ != 0, criterion))


def run_mlxtend(X, y, family, patience):
    if not find_spec("mlxtend"):
        return None
    from mlxtend.feature_selection import ExhaustiveFeatureSelector

    def minus_aic(model, X, y):
        return -len(y) * np.log(np.sum((y - model.predict(X)) ** 2)) - 2 * X.shape[1]

    search = ExhaustiveFeatureSelector(
        LinearRegression(), 1, X.shape[1], print_progress=False, scoring=minus_aic, cv=0
    )
    seconds, fit = best_time(lambda: search.fit(X, y))
    return Result(seconds, gaussian_score(X, y, list(fit.best_idx_)))


def stepwise_score(X, y, criterion, max_size):
    """The best score on the path of forward selection."""
    columns, residual, path = X - X.mean(axis=0), y - y.mean(), []
    for _ in range(max_size):
        squares = np.maximum((columns**2).sum(axis=0), 1e-9)
        path.append(np.argmax((residual @ columns) ** 2 / squares))
        direction = columns[:, path[-1]] / np.sqrt(squares[path[-1]])
        residual = residual - direction * (direction @ residual)
        columns -= np.outer(direction, direction @ columns)
    return min(gaussian_score(X, y, path[:size], criterion) for size in range(len(path) + 1))


PEERS = {
    "lmSelect": partial(run_in_r, "lmSubsets", "lmSelect"),
    "lmSelect, nbest=10": partial(run_in_r, "lmSubsets", "lmSelect10"),
    "lmSubsets": partial(run_in_r, "lmSubsets", "lmSubsets"),
    "leaps": partial(run_in_r, "leaps", "leaps"),
    "BranchGLM": partial(run_in_r, "BranchGLM", "BranchGLM"),
    "MuMIn": partial(run_in_r, "MuMIn", "dredge"),
    "abess": run_abess,
    "mlxtend": run_mlxtend,
}


def describe(result, seconds, aic):
    """A peer's time, its ratio to ours, and whether it found our minimum."""
    if result is None:
        return "skipped: not installed"
    ratio = times(result.seconds / seconds)
    if np.isnan(result.aic):
        return f"stopped at {duration(result.seconds)} (over {ratio})"
    excess = result.aic - aic
    verdict = "same minimum" if abs(excess) < 1e-6 + 1e-9 * abs(aic) else f"AIC {excess:+.3g}"
    return f"{duration(result.seconds)} ({ratio}), {verdict}"
