"""The fitted attributes: arrays, lists and dicts only, so that a pickle outlives this code."""

from typing import Any

import numpy as np

from sk_aic._analysis import Analysis
from sk_aic._criteria import QUASI, label
from sk_aic._fitters.base import FAMILIES, Scorer
from sk_aic._inference.averages import Averages, combine
from sk_aic._inference.sums import by_coefficient
from sk_aic._problem import Problem
from sk_aic._results.ranked import results_table
from sk_aic._subsets.ranking import EXACT_FIT, STATUSES, Estimates
from sk_aic._types import Flags, Floats

FORMAT_VERSION = 1


def fitted_attributes(problem: Problem, analysis: Analysis, average: bool) -> dict[str, Any]:
    design, selected = problem.design, analysis.selected
    assert analysis.ranking.models is not None
    family = FAMILIES[selected.family[0]]
    scorer = next(scorer for scorer in problem.scorers if scorer.family == family)
    _, estimates = scorer.estimate(selected.members)
    averages = combine(problem.scorers, analysis.weighed, scorer) if analysis.weighed else None
    terms = selected.members[0].nonzero()[0].tolist()
    support = np.zeros(problem.table.n_columns, dtype=bool)
    support[[j for term in terms for j in design.term_inputs[term]]] = True
    log_likelihood, is_exact = float(selected.log_likelihood[0]), selected.status[0] == EXACT_FIT
    n_parameters = int(selected.k[0]) - (scorer.setting.criterion in QUASI)
    is_proved = analysis.is_finished and analysis.gap == 0 and analysis.ranking.all_converged
    log_total = averages.log_total if averages else np.nan
    attributes = {
        "n_features_in_": problem.table.n_columns,
        "support_": support,
        "term_names_": np.array(design.term_names, dtype=object),
        "best_terms_": tuple(design.term_names[term] for term in terms),
        "family_": family,
        "aic_": 2 * n_parameters - 2 * log_likelihood,
        "criterion_value_": -np.inf if is_exact else float(selected.score[0]),
        "log_likelihood_": log_likelihood,
        "is_optimal_": bool(is_proved),
        "optimality_gap_": float(analysis.gap),
        "max_features_": problem.space.rules.max_size,
        "results_": results_table(analysis.ranking.models, design.term_names, log_total),
        **_weight_attributes(averages, len(design.term_names)),
        **_dispersion_attributes(scorer, estimates),
        "_format_version": FORMAT_VERSION,
        "_coefficients": _coefficient_tables(
            problem, scorer, selected.members[0], estimates, averages
        ),
        "_facts": _facts(problem, analysis, scorer, averages),
    }
    if problem.response.classes is not None:
        attributes["classes_"] = problem.response.classes
    coef = estimates.coef[0]
    components = [_component(problem, scorer, np.ones(1), estimates)]
    if average and averages:
        coef, terms = averages.full[0], np.flatnonzero(averages.importance > 0).tolist()
        components = _averaged_components(problem, analysis, log_total)
    attributes["_predictor"] = _predictor(problem, terms, components)
    return attributes | _linear_attributes(problem, _in_data_units(problem, scorer, coef))


def _weight_attributes(averages: Averages | None, n_terms: int) -> dict[str, Any]:
    unknown = np.full(n_terms, np.nan)
    return {
        "importance_": averages.importance if averages else unknown,
        "importance_error_": averages.importance_error if averages else unknown.copy(),
        "weight_error_": averages.weight_error if averages else np.nan,
    }


def _dispersion_attributes(scorer: Any, estimates: Estimates) -> dict[str, float]:
    if scorer.setting.criterion in QUASI:
        return {"c_hat_": scorer.c_hat}
    name = {
        "gaussian": "variance_",
        "lognormal": "variance_",
        "negative_binomial": "theta_",
        "gamma": "shape_",
    }.get(scorer.family)
    return {name: float(estimates.dispersion[0])} if name else {}


def _in_data_units(problem: Problem, scorer: Scorer, values: Floats) -> Floats:
    """From the layout of `Estimates` to (intercept, design columns)."""
    spread = np.zeros((*values.shape[:-1], 1 + len(problem.design.column_names)))
    spread[..., 0] = values[..., 0]
    spread[..., 1 + scorer.geometry.columns] = values[..., 1:] / scorer.geometry.scale[:-1]
    return spread


def _linear_attributes(problem: Problem, coef: Floats) -> dict[str, Any]:
    design = problem.design
    if problem.offset is not None and design.coding["formula"] is None:
        widths = {
            j: len(levels) - design.coding["first_level"]
            for j, levels in design.coding["levels"].items()
        }
        coef[:, 1 + sum(widths.get(j, 1) for j in range(problem.offset))] = 1.0
    names = np.array(design.column_names, dtype=object)
    if len(coef) == 1:
        return {"coef_": coef[0, 1:], "intercept_": float(coef[0, 0]), "coef_names_": names}
    coef = np.vstack([np.zeros_like(coef[0]), coef])  # the reference class
    return {"coef_": coef[:, 1:], "intercept_": coef[:, 0], "coef_names_": names}


def _coefficient_tables(
    problem: Problem, scorer: Scorer, members: Flags, best: Estimates, averages: Averages | None
) -> dict[str, dict[str, Any]]:
    geometry, intercept = scorer.geometry, scorer.setting.intercept
    names = np.array(["(Intercept)", *problem.design.column_names], dtype=object)
    names = names[np.concatenate(([0], 1 + geometry.columns))]
    units = np.concatenate(([1.0], geometry.scale[:-1]))

    def table(shown: Flags, mean: Floats, variance: Floats, df: float = np.inf) -> dict[str, Any]:
        estimate = (mean / units).compress(shown, axis=1)
        std_error = (np.sqrt(variance) / units).compress(shown, axis=1)
        return {"name": names[shown], "estimate": estimate, "std_error": std_error, "df": df}

    active = geometry.active_columns(members[None])[0][0]
    # Student's t applies where the standard errors rest on an estimated scale.
    has_scale = (
        scorer.family in ("gaussian", "lognormal", "gamma") or scorer.setting.criterion in QUASI
    )
    df = float(scorer.residual_df[np.count_nonzero(active)]) if has_scale else np.inf
    tables = {
        "best": table(np.concatenate(([intercept], active)), best.coef[0], best.variance[0], df)
    }
    if averages:
        shown = by_coefficient(averages.importance, geometry, intercept) > 0
        tables["full"] = table(shown, *averages.full)
        tables["conditional"] = table(shown, *averages.conditional)
    return tables


def _component(
    problem: Problem, scorer: Scorer, weights: Floats, estimates: Estimates
) -> dict[str, Any]:
    coef = _in_data_units(problem, scorer, estimates.coef)
    if scorer.family == "lognormal":  # the mean, as for every other family, and not the median
        coef[:, 0, 0] += estimates.dispersion / 2
    return {"family": scorer.family, "weights": weights, "coef": coef}


def _averaged_components(
    problem: Problem, analysis: Analysis, log_total: float
) -> list[dict[str, Any]]:
    components = []
    for scorer, part in zip(problem.scorers, analysis.weighed or [], strict=True):
        if part:
            weights = np.exp(part.log_weights - log_total)
            counts = weights > 1e-13 / len(weights)
            kept = Estimates(*(column[counts] for column in part.estimates))
            components.append(_component(problem, scorer, weights[counts], kept))
    return components


def _predictor(
    problem: Problem, terms: list[int], components: list[dict[str, Any]]
) -> dict[str, Any]:
    """Only the terms in use are kept, so that other columns may hold anything at `predict`."""
    design = problem.design
    columns = sorted([column for term in terms for column in design.term_columns[term]])
    for component in components:
        component["coef"] = component["coef"].take([0] + [j + 1 for j in columns], axis=2)
    return {
        "coding": design.coding,
        "terms": terms,
        "inputs": sorted({j for term in terms for j in design.term_inputs[term]}),
        "column_names": [design.column_names[column] for column in columns],
        "offset": problem.offset,
        "components": components,
        "is_proportion": problem.response.is_proportion,
    }


def _facts(
    problem: Problem, analysis: Analysis, scorer: Scorer, averages: Averages | None
) -> dict[str, Any]:
    """What reports need beyond the public attributes."""
    ranking, rules, listed = analysis.ranking, problem.space.rules, problem.space.listed
    assert ranking.models is not None
    # With `per_size`, the table skips models once the first size has filled up.
    contiguous = (
        ranking.models.score <= ranking.cutoffs(len(rules.root)).min() if ranking.per_size else None
    )
    all_count = all(s.geometry.is_independent and s.penalty[-1] < np.inf for s in problem.scorers)
    weighed = [part for part in analysis.weighed or [] if part]
    return {
        "criterion": label(scorer.setting.criterion),
        "n": scorer.setting.n,
        "k": int(analysis.selected.k[0]),
        "status": STATUSES[analysis.selected.status[0]],
        "families": [scorer.family for scorer in problem.scorers],
        "weights": None if not averages else "exact" if averages.is_exact else "sampled",
        "is_complete": analysis.is_complete,
        "n_contiguous": len(ranking.models.k) if contiguous is None else int(contiguous.sum()),
        "has_every_size": ranking.per_size or len(ranking.models.k) < ranking.n_models,
        "n_weighed": sum(part.count for part in weighed)
        if weighed and all(p.count for p in weighed)
        else None,
        "n_listed": None if listed is None else len(listed),
        "rules": tuple(rules),
        "all_are_candidates": all_count,
    }
