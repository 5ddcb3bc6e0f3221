"""What the summary says."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from sk_aic._fitters.base import CLASSES
from sk_aic._report.document import Block, Column, Summary
from sk_aic._results.tables import (
    check_count,
    coefficient_labels,
    coefficient_table,
    format_weights,
)
from sk_aic._subsets.counting import count_subsets
from sk_aic._subsets.rules import Rules

_COUNTING_EFFORT = 2**13  # enough for twelve main effects with all their pairs
_FAMILY_NAMES = {
    "gaussian": "Gaussian",
    "poisson": "Poisson",
    "negative_binomial": "negative binomial",
    "gamma": "Gamma",
}
_DISPERSIONS = {"theta_": "theta", "shape_": "shape", "c_hat_": "c-hat"}


def summarise(selector: Any, max_rows: int) -> Summary:
    check_count(max_rows, "max_rows")
    facts = selector._facts
    blocks: list[Block] = [
        f"{_candidates(selector)} {_proof(selector)} {_weights(selector)}",
        _selected(selector),
        _ranked_models(selector, max_rows),
        _coefficients(selector),
        _caveat(selector),
    ]
    if facts["weights"]:
        blocks.append(_importance(selector))
    return Summary(f"Model selection by {facts['criterion']}", blocks)


def _candidates(selector: Any) -> str:
    facts = selector._facts
    count, is_exact = facts["n_weighed"], True
    if count is None:
        count = facts["n_listed"]
        if count is None:
            count, is_exact = count_subsets(Rules(*facts["rules"]), _COUNTING_EFFORT)
        count *= len(facts["families"])
        is_exact &= facts["all_are_candidates"]
    shown = f"{count:,}" if count < 10**15 else f"{Decimal(count):.2e}"
    families = ", ".join(map(_family, facts["families"]))
    n_terms = len(selector.term_names_)
    return (
        f"{'' if is_exact else 'At most '}{shown} candidate model{'s' * (count != 1)} "
        f"({families}) from {n_terms} term{'s' * (n_terms != 1)}, n = {facts['n']:,.0f}."
    )


def _proof(selector: Any) -> str:
    rest = "" if selector._facts["is_complete"] else " The ranking may miss some models."
    if selector.is_optimal_:
        return f"The minimum is proved.{rest}"
    if selector._facts["is_complete"]:
        return "The minimum is not proved: some fits did not converge."
    return (
        f"The minimum is not proved: it may lie up to {selector.optimality_gap_:.3g} lower.{rest}"
    )


def _weights(selector: Any) -> str:
    if selector._facts["weights"] == "exact":
        return "Akaike weights are exact, over all candidates."
    if selector._facts["weights"] == "sampled":
        return (
            "Akaike weights are sampled over all candidates, with a Monte Carlo standard error of "
            f"{selector.weight_error_:.1%} of each weight."
        )
    return "Akaike weights were not computed; pass compute_weights=True."


def _selected(selector: Any) -> str:
    facts = selector._facts
    details = [
        f"{facts['criterion']} = {selector.criterion_value_:.2f}",
        f"log-likelihood = {selector.log_likelihood_:.2f}",
        f"k = {facts['k']}",
    ]
    details += [
        f"{word} = {getattr(selector, name):.4g}"
        for name, word in _DISPERSIONS.items()
        if hasattr(selector, name)
    ]
    if len(facts["families"]) > 1:
        details.insert(0, _family(selector.family_))
    if facts["status"] != "ok":
        details.append(facts["status"])
    text = f"Selected: {_terms(selector.best_terms_)} ({', '.join(details)})."
    if selector.best_terms_ != selector.results_["terms"][0]:
        text += " It has the fewest parameters within the parsimony margin of the minimum."
    if (offset := selector._predictor["offset"]) is not None:
        name = getattr(selector, "feature_names_in_", {offset: f"x{offset}"})[offset]
        text += f" Every model has the offset {name}."
    return text


def _ranked_models(selector: Any, max_rows: int) -> tuple[str, list[Column]]:
    facts, total = selector._facts, len(selector.results_["k"])
    rows = {name: column[:max_rows] for name, column in selector.results_.items()}
    columns = [
        Column("", _format(range(1, len(rows["k"]) + 1), "d")),
        Column("k", _format(rows["k"], "d")),
        Column("logLik", _format(rows["log_likelihood"], ".2f")),
        Column(facts["criterion"], _format(rows["criterion"], ".2f")),
        Column("delta", _format(rows["delta"], ".2f")),
    ]
    if facts["weights"]:
        columns.append(Column("weight", format_weights(rows["weight"])))
        columns.append(Column("cum.", format_weights(rows["cumulative_weight"])))
    columns.append(Column("R2", _format(rows["r2"], ".3f")))
    if len(facts["families"]) > 1:
        columns.append(Column("family", [*map(_family, rows["family"])], True))
    if any(status != "ok" for status in rows["status"]):
        columns.append(Column("status", rows["status"], True))
    columns.append(Column("terms", [_terms(terms) for terms in rows["terms"]], True))
    return "Ranked models" + (
        f" (first {max_rows} of {total:,})" if total > max_rows else ""
    ), columns


def _coefficients(selector: Any) -> tuple[str, list[Column]]:
    best = coefficient_table(selector, "best", 0.95)
    tables = {"": best}
    if selector._facts["weights"]:
        tables["averaged "] = coefficient_table(selector, "full", 0.95)
    names = coefficient_labels([*tables.values()][-1])
    columns = [Column("", names, True)]
    for prefix, table in tables.items():
        rows = {name: row for row, name in enumerate(coefficient_labels(table))}
        cells = [
            ["" if name not in rows else _number(table[key][rows[name]]) for name in names]
            for key in ("estimate", "std_error", "lower", "upper")
        ]
        headings = (prefix.strip() or "selected", "SE", "2.5%", "97.5%")
        columns += [Column(*pair) for pair in zip(headings, cells, strict=True)]
    return f"Coefficients{_scale(selector)}", columns


def _scale(selector: Any) -> str:
    if selector.family_ == "gaussian":
        return ""
    if selector.family_ not in CLASSES:
        return " (log scale)"
    if selector._predictor["is_proportion"]:
        return " (log odds)"
    return f" (log odds against class {selector.classes_[0]})"


def _caveat(selector: Any) -> str:
    text = (
        "The selected model's standard errors ignore that it was selected, so they are too small."
    )
    if selector._facts["weights"]:
        text += (
            " The averaged ones include that uncertainty; the average counts a coefficient as "
            "zero where its term is absent."
        )
    return text


def _importance(selector: Any) -> tuple[str, list[Column]]:
    order = np.argsort(-selector.importance_, kind="stable")
    columns = [
        Column("", selector.term_names_[order], True),
        Column("weight", _format(selector.importance_[order], ".3f")),
    ]
    if selector._facts["weights"] == "sampled":
        columns.append(Column("MC error", _format(selector.importance_error_[order], ".3f")))
    return "Importance (summed weight of the candidates that hold the term)", columns


def _family(family: str) -> str:
    return _FAMILY_NAMES.get(family, family)


def _terms(terms: tuple[str, ...]) -> str:
    return " + ".join(terms) or "(no term)"


def _number(value: float) -> str:
    return f"{value:#.4g}".rstrip(".") if np.isfinite(value) else "n/a"


def _format(values: Iterable[Any], layout: str) -> list[str]:
    return [format(value, layout) for value in values]
