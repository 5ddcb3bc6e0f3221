"""Brings the pickle of an earlier release up to today's format."""

from typing import Any

import numpy as np

from sk_aic._families import FAMILIES
from sk_aic._results.state import FORMAT_VERSION

_ADDED_PARAMETERS = {"missing": "error", "weights_over": "all", "random_intercepts": None}


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    version = state.get("_format_version")
    if version not in (None, 1, FORMAT_VERSION):
        raise ValueError(
            f"This selector was pickled in format version {version!r}, and this release of sk-aic "
            f"reads up to version {FORMAT_VERSION}. Upgrade sk-aic, or fit the selector again."
        )
    # A fitted one goes on refusing unseen levels: it does not know their mean effect.
    state = {**_ADDED_PARAMETERS, "handle_unknown": "error" if version else "mean", **state}
    return state | _from_version_1(state) if version == 1 else state


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    places = {name: place for place, name in enumerate(state["coef_names_"])}
    names = [*FAMILIES[state["family_"]].dispersions, "c_hat"]
    dispersions = {name: state[f"{name}_"] for name in names if f"{name}_" in state}
    return {
        "_format_version": 2,
        "_predictor": _predictor(state),
        "_coefficients": {
            kind: table
            | {"column": np.array([places.get(name, -1) for name in table["name"]], dtype=int)}
            for kind, table in state["_coefficients"].items()
        },
        "_kept": None,
        "_facts": state["_facts"]
        | {"dispersions": dispersions, "deviations": None, "ambiguous": [], "notes": []},
    }


def _predictor(state: dict[str, Any]) -> dict[str, Any]:
    old, labels = state["_predictor"], list(state.get("feature_names_in_", ())) or None
    coding = old["coding"] | {"shares": {}}
    if coding["formula"] is not None:
        names = labels or [f"x{j}" for j in range(state["n_features_in_"])]
        coding["formula"] = coding["formula"] | {"names": names, "shares": {}, "types": {}}
    # Its intercepts are those of the mean already, so an extra of 0 must add nothing to them.
    components = [
        component
        | {"extras": np.zeros((len(component["weights"]), 1)), "effects": None, "errors": None}
        for component in old["components"]
    ]
    return old | {
        "coding": coding,
        "labels": labels,
        "centres": np.zeros(len(old["column_names"])),
        "has_intercept": True,
        "groupings": [],
        "components": components,
        "df": np.inf,
        "class_order": None,
        "baseline": None,
    }
