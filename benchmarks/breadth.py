"""Every public call on every kind of input, beside a plain array of the same shape."""

import io
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import sk_aic
from benchmarks.datasets import RESPONSES, Recipe, simulate
from benchmarks.families import RESPONSES as MORE_RESPONSES
from benchmarks.families import simulated
from benchmarks.timing import best_time, duration, print_header, print_row, proof, times

SHAPES = {"small": (100, 10), "usual": (1000, 30), "ten times": (10_000, 30)}
DISPLAYS = ("TopModelsDisplay", "ImportanceDisplay", "ScoreBySizeDisplay", "CoefficientDisplay")


def plain(n_rows, n_columns, seed, family="gaussian"):
    return simulate(Recipe(n_rows, n_columns, 0.5, n_columns // 4, 1, family), seed)


def variants(n_rows, n_columns, seed):
    """Yields a name, X, y, the selector's parameters and sample weights."""
    rng, (X, y) = np.random.default_rng(seed), plain(n_rows, n_columns, seed)
    yield "float32", X.astype(np.float32), y, {}, None
    yield "sparse", sparse.csr_array(X), y, {}, None
    yield "pandas", pd.DataFrame(X).add_prefix("x"), y, {}, None
    yield "polars", pl.DataFrame(X), y, {}, None
    yield "frequency weights", X, y, {}, rng.integers(1, 3, n_rows)
    yield "precision weights", X, y, {"weight_type": "precision"}, rng.uniform(0.5, 2, n_rows)
    yield "sampling weights", X, y, {"weight_type": "sampling"}, rng.uniform(0.5, 2, n_rows)
    for criterion in ("aicc", "bic", "ebic"):
        yield criterion, X, y, {"criterion": criterion}, None
    for family in list(RESPONSES)[1:]:
        yield family, *plain(n_rows, n_columns, seed, family), {"family": family}, None
    for family in MORE_RESPONSES:
        yield family, *simulated(family, n_rows, n_columns, seed), {"family": family}, None
    yield from grouped(X, rng)
    counts = plain(n_rows, n_columns, seed, "poisson")
    yield "poisson, qaic", *counts, {"family": "poisson", "criterion": "qaic"}, None
    yield "size limits", X, y, {"min_features": 3, "max_features": 5}, None
    yield "requires", X, y, {"requires": {j: [j - 1] for j in range(1, n_columns, 2)}}, None
    yield "exclusive", X, y, {"exclusive": [[j - 1, j] for j in range(1, n_columns, 2)]}, None
    for name, design in designs(X, rng):
        numbers = pd.get_dummies(design, dtype=float) if name.endswith("factors") else design
        eta = numbers @ (
            rng.standard_normal(numbers.shape[1]) * (rng.random(numbers.shape[1]) < 0.2)
        )
        yield name, design, RESPONSES["gaussian"](rng, np.asarray(eta)), {}, None


def grouped(X, rng):
    """The groupings take the places of the last columns."""
    for family, n_groupings in (("gaussian", 1), ("gaussian", 2), ("binomial", 1), ("poisson", 1)):
        codes = rng.integers([len(X) // 10, 8], size=(len(X), 2))[:, :n_groupings]
        effects = 0.5 * rng.standard_normal((len(X), n_groupings))
        n_true = X.shape[1] // 4
        eta = X[:, : 2 * n_true : 2].sum(axis=1) / np.sqrt(2 * n_true)
        y = RESPONSES[family](rng, eta + np.take_along_axis(effects, codes, 0).sum(axis=1))
        columns = list(range(X.shape[1] - n_groupings, X.shape[1]))
        name = f"{family}, {'random intercepts' if n_groupings == 1 else 'two crossed groupings'}"
        parameters = {"family": family, "random_intercepts": columns}
        yield name, np.column_stack([X[:, :-n_groupings], codes]), y, parameters, None


def designs(X, rng):
    n_rows, n_columns = X.shape
    n_factors = 2 * n_columns // 3
    codes = rng.integers(2 + np.arange(n_factors) % 9, size=(n_rows, n_factors))
    yield f"{n_factors} factors", pd.DataFrame(codes).add_prefix("f").astype("category")
    yield "OneHotEncoder", OneHotEncoder().fit_transform(codes[:, : n_factors // 2 - 1])
    yield "PolynomialFeatures", PolynomialFeatures().fit_transform(X[:, : 2 + n_columns // 5])
    wavelengths = np.linspace(0, 1, n_columns)
    peaks = np.exp(-(((wavelengths - rng.random((8, 1))) / 0.2) ** 2))
    yield "spectra", rng.random((n_rows, 8)) @ peaks + 1e-3 * rng.standard_normal(X.shape)


def time_calls(X, y, parameters, weights):
    selector = sk_aic.AICSubsetSelector(max_time=5, **parameters)
    calls = {
        "fit": lambda: selector.fit(X, y, weights),
        "transform": lambda: selector.transform(X),
        "predict": lambda: selector.predict(X),
        "summary": lambda: str(selector.summary()),
        "coefficients": selector.coefficients,
        "pickle": lambda: pickle.loads(pickle.dumps(selector)),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the table shows what was not proved
        return {name: best_time(call)[0] for name, call in calls.items()}, selector


def breadth(options):
    for size, shape in SHAPES.items():
        baseline, _ = time_calls(*plain(*shape, options.seeds[-1]), {}, None)
        print_header(f"{size.capitalize()}: {shape}", "variant", "fit / plain", *baseline)
        print_row("plain array", "", *map(duration, baseline.values()))
        for name, X, y, parameters, weights in variants(*shape, options.seeds[-1]):
            seconds, selector = time_calls(X, y, parameters, weights)
            same_shape = baseline
            if X.shape != shape:
                same_shape, _ = time_calls(*plain(*X.shape, options.seeds[-1]), {}, None)
            ratio = f"{times(seconds['fit'] / same_shape['fit'])}, {proof(selector)}"
            print_row(f"{name} ({X.shape[1]} columns)", ratio, *map(duration, seconds.values()))
    _time_plots(options)
    _time_import()


def _time_plots(options):
    print_header("Plots, drawn to PNG", "terms", *DISPLAYS)
    for n_terms in (3, 16):
        X, y = plain(1000, n_terms, options.seeds[-1])
        selector = sk_aic.AICSubsetSelector(per_size=True, n_models=2).fit(X, y)

        def draw(name, selector=selector):
            figure = Figure()
            getattr(sk_aic, name).from_estimator(selector, ax=figure.subplots())
            figure.savefig(io.BytesIO())

        print_row(n_terms, *(duration(best_time(lambda n=n: draw(n))[0]) for n in DISPLAYS))


def _time_import():
    print_header("A new process", "import", "time")
    for module in ("sklearn.linear_model", "sk_aic"):
        command = [sys.executable, "-c", f"import {module}"]
        print_row(module, duration(best_time(lambda c=command: subprocess.check_call(c))[0]))
