"""Write fitted selectors, and what they give, for tests/results/test_pickles.py.

The files stand for what users have saved, so a release must go on loading them. Run this only to
add files: `python tests/data/pickles/write.py`. It replaces none.
"""

import json
import pickle
from pathlib import Path

import pandas as pd

from sk_aic import AICSubsetSelector

HERE = Path(__file__).parent
ENGINE, PUPIL = ["wt", "hp", "qsec"], ["Eth", "Sex", "Days"]
AVERAGE = {"average": True}

# name: data set, columns of X, y as `DataFrame.eval` takes it, parameters
CASES = {
    "gaussian": ("cement", ["x1", "x2", "x3", "x4"], "y", {"criterion": "aicc", **AVERAGE}),
    "binomial": ("quine", PUPIL, "Lrn", {"family": "binomial"}),
    "multinomial": ("quine", PUPIL, "Age", {"family": "multinomial"}),
    "poisson": ("quine", ["Eth", "Sex", "Age", "Lrn"], "Days", {"family": "poisson"}),
    "negative_binomial": ("quine", ["Eth", "Age", "Lrn"], "Days", {"family": "negative_binomial"}),
    "gamma": ("mtcars", ENGINE, "mpg", {"family": "gamma"}),
    "lognormal": ("mtcars", ENGINE, "mpg", {"family": "lognormal"}),
    "formula": ("mtcars", ["wt", "hp", "cyl"], "mpg", {"formula": "center(wt) * hp + C(cyl)"}),
    "spline": ("mtcars", ENGINE, "mpg", {"formula": "bs(wt, df=4) + np.log(hp)", **AVERAGE}),
    "empty_cell": ("quine", ["Age", "Lrn"], "Days", {"formula": "Age * Lrn", **AVERAGE}),
    "families": (
        "mtcars",
        ENGINE,
        "mpg",
        {"family": ["gaussian", "gamma", "lognormal"], **AVERAGE},
    ),
    "offset": ("mtcars", ["wt", "hp", "am"], "carb", {"family": "poisson", "offset": "am"}),
    "cox": ("mtcars", ENGINE, {"event": "vs == 0", "time": "mpg"}, {"family": "cox"}),
    "ordinal": ("mtcars", ["wt", "hp"], "gear", {"family": "ordinal", **AVERAGE}),
    "beta": ("mtcars", ENGINE, "mpg / 40", {"family": "beta"}),
    "tweedie": ("quine", ["Eth", "Age"], "Days", {"family": "tweedie"}),
    "zero_inflated": (
        "quine",
        ["Eth", "Sex"],
        "Days",
        {"family": ["zero_inflated_poisson", "zero_inflated_negative_binomial"], **AVERAGE},
    ),
    "random_intercepts": ("mtcars", [*ENGINE, "cyl"], "mpg", {"random_intercepts": ["cyl"]}),
    "random_counts": (
        "quine",
        ["Eth", "Sex", "Age"],
        "Days",
        {"family": "poisson", "random_intercepts": ["Age"], **AVERAGE},
    ),
    "large": ("quine", [*PUPIL, "Lrn"], "Age", {"family": "multinomial", "min_features": 4}),
}


def observed(selector: AICSubsetSelector, X: pd.DataFrame) -> dict:
    """The test calls this too, and compares the entries that the stored file has."""
    numbers = {
        "mean": getattr(selector, "predict_proba", selector.predict)(X),
        "estimates": selector.coefficients()["estimate"],
        "averaged_errors": selector.coefficients("full")["std_error"],
        "weights": selector.results_["weight"],
    }
    if hasattr(selector, "predict_survival"):
        numbers["survival"] = selector.predict_survival(X, [15, 20])
    try:
        numbers |= selector.predict_interval(X)
        table = pd.DataFrame(selector.model_table())
        numbers["table"] = table.select_dtypes("number").fillna(0).to_numpy()
    except (AttributeError, ValueError):  # format 1 has neither
        pass
    return {name: values.tolist() for name, values in numbers.items()}


def write(name: str, data: str, columns: list[str], target: str | dict, parameters: dict) -> None:
    table = pd.read_csv(HERE.parent / f"{data}.csv")
    if isinstance(target, dict):
        y = pd.DataFrame({column: table.eval(rule) for column, rule in target.items()})
    else:
        y = table.eval(target)
    selector = AICSubsetSelector(**parameters).fit(table[columns], y)
    path = HERE / f"v{selector._format_version}_{name}.pkl"
    if not path.exists():
        rows = table[columns].iloc[:: len(table) // 3]
        expected = {"X": rows.to_dict("list"), "best_terms": selector.best_terms_}
        path.write_bytes(pickle.dumps(selector, protocol=4))
        path.with_suffix(".json").write_text(json.dumps(expected | observed(selector, rows)) + "\n")


if __name__ == "__main__":
    for name, case in CASES.items():
        write(name, *case)
