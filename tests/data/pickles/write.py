"""Write a fitted selector of each family, and its predictions, for tests/test_pickles.py.

The files stand for what users have saved, so a release must go on loading them. Run this only to
add the files of a new format version: `python tests/data/pickles/write.py`.
"""

import json
import pickle
from pathlib import Path

import pandas as pd

from sk_aic import AICSubsetSelector
from sk_aic._results.state import FORMAT_VERSION

HERE = Path(__file__).parent

# name: data set, columns of X, y, parameters
CASES = {
    "gaussian": ("cement", ["x1", "x2", "x3", "x4"], "y", {"criterion": "aicc", "average": True}),
    "binomial": ("quine", ["Eth", "Sex", "Days"], "Lrn", {"family": "binomial"}),
    "multinomial": ("quine", ["Eth", "Sex", "Days"], "Age", {"family": "multinomial"}),
    "poisson": ("quine", ["Eth", "Sex", "Age", "Lrn"], "Days", {"family": "poisson"}),
    "negative_binomial": ("quine", ["Eth", "Age", "Lrn"], "Days", {"family": "negative_binomial"}),
    "gamma": ("mtcars", ["wt", "hp", "qsec"], "mpg", {"family": "gamma"}),
    "lognormal": ("mtcars", ["wt", "hp", "qsec"], "mpg", {"family": "lognormal"}),
    "formula": ("mtcars", ["wt", "hp", "cyl"], "mpg", {"formula": "center(wt) * hp + C(cyl)"}),
}


def write(name: str, data: str, columns: list[str], target: str, parameters: dict) -> dict:
    table = pd.read_csv(HERE.parent / f"{data}.csv")
    selector = AICSubsetSelector(**parameters).fit(table[columns], table[target])
    (HERE / f"v{FORMAT_VERSION}_{name}.pkl").write_bytes(pickle.dumps(selector, protocol=4))
    rows = table[columns].iloc[:: len(table) // 3]
    return {
        "X": rows.to_dict("list"),
        "mean": getattr(selector, "predict_proba", selector.predict)(rows).tolist(),
        "best_terms": selector.best_terms_,
        "estimates": selector.coefficients()["estimate"].tolist(),
    }


if __name__ == "__main__":
    for name, case in CASES.items():
        expected = json.dumps(write(name, *case))
        (HERE / f"v{FORMAT_VERSION}_{name}.json").write_text(expected + "\n")
