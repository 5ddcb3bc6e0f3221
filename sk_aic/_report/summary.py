"""What the summary says."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from sk_aic._families import FAMILIES
from sk_aic._options import check_count
from sk_aic._report.document import Block, Column, Summary
from sk_aic._results.state import Fitted
from sk_aic._results.tables import (
    AMBIGUOUS,
    WEIGHTS_ADVICE,
    are_slopes,
    coefficient_labels,
    coefficient_table,
    format_p_value,
    format_weights,
)
from sk_aic._subsets.counting import count_subsets
from sk_aic._subsets.rules import Rules
from sk_aic._types import Columns, Flags, Floats
from sk_aic._words import counted

_COUNTING_EFFORT = 2**13  # enough for twelve main effects with all their pairs
_HEADINGS = {"std_error": "SE", "lower": "2.5%", "upper": "97.5%"}


def summarise(fitted: Fitted, max_rows: int, exponentiate: bool, standardize: bool) -> Summary:
    check_count(max_rows, "max_rows")
    facts = fitted["_facts"]
    blocks: list[Block] = [
        f"{_candidates(fitted)} {_proof(fitted)} {_weights(fitted)}",
        _selected(fitted),
        *facts["notes"],
    ]
    blocks += [_ranked_models(fitted, max_rows), _coefficients(fitted, exponentiate, standardize)]
    if facts["weights"] and facts["ambiguous"]:
        blocks.append(
            f"An average marked {AMBIGUOUS} is ambiguous: through a linear dependence or an empty "
            "cell, its coefficient means different things in different models."
        )
    if not np.isnan(fitted["_coefficients"]["best"]["std_error"]).all():
        blocks += [_tests(fitted), _caveat(fitted)]
    if "random_variances_" in fitted:
        blocks.append(_random_intercepts(fitted))
    if facts["weights"]:
        blocks.append(_importance(fitted))
    return Summary(f"Model selection by {facts['criterion']}", blocks)


def _candidates(fitted: Fitted) -> str:
    facts = fitted["_facts"]
    count, is_exact = facts["n_weighed"], True
    if count is None:
        count = facts["n_listed"]
        if count is None:
            count, is_exact = count_subsets(Rules(*facts["rules"]), _COUNTING_EFFORT)
        count *= len(facts["families"])
        is_exact &= facts["all_are_candidates"]
    shown = f"{count:,}" if count < 10**15 else f"{Decimal(count):.2e}"
    families = ", ".join(FAMILIES[name].label for name in facts["families"])
    events = " events" * FAMILIES[fitted["family_"]].is_censored
    return (
        f"{'' if is_exact else 'At most '}{shown} candidate model{'s' * (count != 1)} "
        f"({families}) from {counted(len(fitted['term_names_']), 'term')}, "
        f"n = {facts['n']:,.0f}{events}."
    )


def _proof(fitted: Fitted) -> str:
    is_complete = fitted["_facts"]["is_complete"]
    rest = "" if is_complete else " The ranking may miss some models."
    if fitted["is_optimal_"]:
        return f"The minimum is proved.{rest}"
    if is_complete:
        return "The minimum is not proved: some fits did not converge."
    return (
        f"The minimum is not proved: it may lie up to {fitted['optimality_gap_']:.3g} lower.{rest}"
    )


def _weights(fitted: Fitted) -> str:
    kind = fitted["_facts"]["weights"]
    if kind == "exact":
        return "Akaike weights are exact, over all candidates."
    if kind == "kept":
        kept = counted(len(fitted["results_"]["k"]), "kept model")
        return f"Akaike weights and averages are over the {kept} alone."
    if kind == "sampled":
        return (
            "Akaike weights are sampled over all candidates, with a Monte Carlo standard error of "
            f"{fitted['weight_error_']:.1%} of each weight."
        )
    return f"Akaike weights were not computed; pass {WEIGHTS_ADVICE}."


def _selected(fitted: Fitted) -> str:
    facts, family = fitted["_facts"], FAMILIES[fitted["family_"]]
    details = [family.label] * (len(facts["families"]) > 1) + [
        f"{facts['criterion']} = {fitted['criterion_value_']:.2f}",
        f"log-likelihood = {fitted['log_likelihood_']:.2f}",
        f"k = {facts['k']}",
    ]
    details += [
        f"{name.replace('_', '-')} = {value:.4g}"
        for name, value in facts["dispersions"].items()
        if name != "variance"
    ]
    details += [facts["status"]] * (facts["status"] != "ok")
    text = f"Selected: {_terms(fitted['best_terms_'])} ({', '.join(details)})."
    if fitted["best_terms_"] != fitted["results_"]["terms"][0]:
        text += " It has the fewest parameters within the parsimony margin of the minimum."
    if (offset := fitted["_predictor"]["offset"]) is not None:
        name = f"x{offset}"
        if "feature_names_in_" in fitted:
            name = fitted["feature_names_in_"][offset]
        text += f" Every model has the offset {name}."
    return text


def _ranked_models(fitted: Fitted, max_rows: int) -> Block:
    facts, total = fitted["_facts"], len(fitted["results_"]["k"])
    rows = {name: column[:max_rows] for name, column in fitted["results_"].items()}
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
        columns.append(Column("family", [FAMILIES[name].label for name in rows["family"]], True))
    if any(status != "ok" for status in rows["status"]):
        columns.append(Column("status", list(rows["status"]), True))
    columns.append(Column("terms", [_terms(terms) for terms in rows["terms"]], True))
    return "Ranked models" + f" (first {max_rows} of {total:,})" * (total > max_rows), columns


def _coefficients(fitted: Fitted, exponentiate: bool, standardize: bool) -> Block:
    best = coefficient_table(fitted, "best", 0.95, exponentiate, standardize)
    names, averaged = coefficient_labels(best), []
    if fitted["_facts"]["weights"]:
        full = coefficient_table(fitted, "full", 0.95, exponentiate, standardize)
        names = list(dict.fromkeys(coefficient_labels(full) + names))
        averaged = _estimates("averaged", full, names)
    columns = [Column("", names, True), *_estimates("selected", best, names), *averaged]
    return f"Coefficients{_scale(fitted, exponentiate, standardize)}", columns


def _estimates(heading: str, table: Columns, names: list[str]) -> list[Column]:
    """With a row for each name, blank where the table has none."""
    headings = {"estimate": heading, **_HEADINGS}
    cells = {own: [*map(_number, table[key])] for key, own in headings.items()}
    if "is_ambiguous" in table:
        cells[""] = [AMBIGUOUS if is_marked else "" for is_marked in table["is_ambiguous"]]
    labels, columns = coefficient_labels(table), []
    for own, values in cells.items():
        by_name = dict(zip(labels, values, strict=True))
        columns.append(Column(own, [by_name.get(name, "") for name in names]))
    return columns


def _scale(fitted: Fitted, exponentiate: bool, standardize: bool) -> str:
    family = FAMILIES[fitted["family_"]]
    scale = f"{family.ratio}s, with the SE of their log" if exponentiate else family.scale
    if "classes_" in fitted and family.has_intercept and not fitted["_predictor"]["is_proportion"]:
        scale += f" against class {fitted['classes_'][0]}"
    parts = [part for part in (scale, "per SD of each numeric column" * standardize) if part]
    return f" ({', '.join(parts)})" if parts else ""


def _tests(fitted: Fitted) -> Block:
    table, ratio = coefficient_table(fitted, "best"), FAMILIES[fitted["family_"]].ratio
    statistic = "z" if fitted["_coefficients"]["best"]["df"] == np.inf else "t"
    columns = [
        Column("", coefficient_labels(table), True),
        Column(statistic, _format(table["statistic"], ".2f")),
        Column("p-value", [*map(format_p_value, table["p_value"])]),
    ]
    if ratio:
        ratios = coefficient_table(fitted, "best", exponentiate=True)
        for key, heading in {"estimate": ratio, "lower": "2.5%", "upper": "97.5%"}.items():
            columns.append(_where(are_slopes(fitted, "best"), heading, ratios[key]))
    if fitted["_facts"]["deviations"] is not None:
        scaled = coefficient_table(fitted, "best", 0.95, bool(ratio), standardize=True)
        is_scaled = scaled["std_error"] != table["std_error"]  # a level has no SD
        if is_scaled.any():
            columns.append(
                _where(is_scaled, "ratio per SD" if ratio else "per SD", scaled["estimate"])
            )
    return "Tests and effects in the selected model (they ignore the selection)", columns


def _where(is_shown: Flags, heading: str, values: Floats) -> Column:
    pairs = zip(values, is_shown, strict=True)
    return Column(heading, [_number(value) if shown else "" for value, shown in pairs])


def _caveat(fitted: Fitted) -> str:
    text = (
        "The selected model's standard errors ignore that it was selected, so they and its "
        "p-values are too small."
    )
    if fitted["_facts"]["weights"]:
        text += (
            " The averaged ones include that uncertainty; the average counts a coefficient as zero "
            "where its term is absent."
        )
    return text


def _random_intercepts(fitted: Fitted) -> Block:
    variances = fitted["random_variances_"]
    levels = [f"{len(fitted['random_effects_'][name]):,}" for name in variances]
    names, values = list(variances), list(variances.values())
    if (residual := fitted["_facts"]["dispersions"].get("variance")) is not None:
        names, values, levels = [*names, "(residual)"], [*values, residual], [*levels, ""]
    return "Random intercepts in the selected model", [
        Column("", names, True),
        Column("levels", levels),
        Column("variance", [*map(_number, values)]),
        Column("SD", [*map(_number, np.sqrt(values))]),
    ]


def _importance(fitted: Fitted) -> Block:
    order = np.argsort(-fitted["importance_"], kind="stable")
    columns = [
        Column("", list(fitted["term_names_"][order]), True),
        Column("weight", _format(fitted["importance_"][order], ".3f")),
    ]
    if fitted["_facts"]["weights"] == "sampled":
        columns.append(Column("MC error", _format(fitted["importance_error_"][order], ".3f")))
    return "Importance (summed weight of the candidates that hold the term)", columns


def _terms(terms: tuple[str, ...]) -> str:
    return " + ".join(terms) or "(no term)"


def _number(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:#.4g}".rstrip(".")


def _format(values: Iterable[Any], layout: str) -> list[str]:
    """A value that rounds to zero loses its sign."""
    cells = [format(value, layout) for value in values]
    return [cell.lstrip("-") if float(cell) == 0 else cell.replace("nan", "n/a") for cell in cells]
