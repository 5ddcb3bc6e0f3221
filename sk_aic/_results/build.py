"""From a finished run to the fitted state."""

import numpy as np

from sk_aic._control import Clock, OutOfTime
from sk_aic._criteria import QUASI, label
from sk_aic._fitters.base import Estimates, Fitter
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._inference.averages import Averages, combine
from sk_aic._inference.sums import Voters, Weighed, by_coefficient
from sk_aic._linalg.reduction import row_spans
from sk_aic._results import notes
from sk_aic._results.predictor import make_predictor, public_parameters
from sk_aic._results.ranked import results_table
from sk_aic._results.state import FORMAT_VERSION, Coefficients, Facts, Fitted, Kept, Predictor, pack
from sk_aic._stages.run import Run
from sk_aic._subsets.ranking import BOUNDARY, EXACT_FIT
from sk_aic._types import Flags, Floats

INTERCEPT = "(Intercept)"
_SLOPE_BYTES = 6  # eleven digits, which is more than a fit converges to
_SECONDS_PER_COUNT = 1e-9  # nothing is fitted, so one chunk holds them all
_MOST_COUNTED = 2**12  # subsets that are gone through, to count each model once


def fitted_state(run: Run, clock: Clock) -> Fitted:
    """`clock` limits only what `model_table` needs."""
    fitter, selected, names = run.fitter, run.ranked.selected, run.data.candidates.terms.names
    estimates = fitter.estimate(selected.members)[1]
    averages = combine(run.problem.fitters, run.weighed, fitter) if run.weighed else None
    coefficients = _coefficient_tables(run, estimates, averages)
    predictor, coef = _predictor(run, estimates, averages, coefficients["best"]["df"])
    terms = selected.members[0].nonzero()[0].tolist()
    support = np.zeros(run.data.table.n_columns, dtype=bool)
    support[[j for term in terms for j in run.data.candidates.terms.inputs[term]]] = True
    log_likelihood, unknown = float(selected.log_likelihood[0]), np.full(len(names), np.nan)
    coef = _in_data_units(run, coef)
    is_exact_fit = selected.status[0] % BOUNDARY == EXACT_FIT
    log_total = averages.log_total if averages else np.nan
    state = Fitted(
        n_features_in_=run.data.table.n_columns,
        support_=support,
        term_names_=np.array(names, dtype=object),
        best_terms_=tuple(names[term] for term in terms),
        family_=fitter.family.name,
        aic_=2 * (int(selected.k[0]) - (run.options.criterion in QUASI)) - 2 * log_likelihood,
        criterion_value_=-np.inf if is_exact_fit else float(selected.score[0]),
        log_likelihood_=log_likelihood,
        is_optimal_=run.is_proved,
        optimality_gap_=float(run.ranked.gap),
        max_features_=run.problem.space.rules.max_size,
        results_=results_table(run.ranked.models, run.problem.fitters, names, log_total),
        coef_=coef[0, 1:] if len(coef) == 1 else np.pad(coef[:, 1:], [(1, 0), (0, 0)]),
        intercept_=float(coef[0, 0]) if len(coef) == 1 else np.append(0.0, coef[:, 0]),
        coef_names_=np.array(run.data.design.column_names, dtype=object),
        importance_=averages.importance if averages else unknown,
        importance_error_=averages.importance_error if averages else unknown.copy(),
        weight_error_=averages.weight_error if averages else np.nan,
        _format_version=FORMAT_VERSION,
        _predictor=predictor,
        _coefficients=coefficients,
        _kept=_kept(run, clock),
        _facts=_facts(run, estimates, averages),
    )
    _add_family_attributes(state, run)
    return state


def _in_data_units(run: Run, coef: Floats) -> Floats:
    """From the layout of `Estimates` to (intercept, design columns), with 1 for an offset."""
    design, geometry, offset = run.data.design, run.fitter.geometry, run.data.offset_column
    spread = geometry.in_data_units(coef, len(design.column_names))
    spread[:, 0] *= run.fitter.family.has_intercept
    if offset is not None and design.coding["formula"] is None:
        levels, first = design.coding["levels"], design.coding["first_level"]
        n_before = sum(len(levels[j]) - first if j in levels else 1 for j in range(offset))
        spread[:, 1 + n_before] = 1.0
    return spread


def _predictor(
    run: Run, estimates: Estimates, averages: Averages | None, df: float
) -> tuple[Predictor, Floats]:
    """With the coefficients that `coef_` shows."""
    if not (run.options.average and averages):
        members = run.ranked.selected.members
        alone = Voters(members, np.zeros(1), estimates)
        return make_predictor(run, members[0], [(run.fitter, alone)], 0.0, df), estimates.coef[0]
    terms, voters = averages.importance > 0, list[tuple[Fitter, Voters | Weighed]]()
    for fitter, part in zip(run.problem.fitters, run.weighed, strict=True):
        if part is not None:
            voters.append((fitter, part.voters if isinstance(part.voters, Voters) else part))
            terms |= part.voters.members.any(axis=0) if isinstance(part.voters, Voters) else False
    return make_predictor(run, terms, voters, averages.log_total, np.inf), averages.full[0]


def _add_family_attributes(state: Fitted, run: Run) -> None:
    family, classes, groupings = run.fitter.family, run.data.response.classes, run.data.groupings
    if classes is not None:
        state["classes_"] = np.sort(classes)
    if family.thresholds(classes):
        component = state["_predictor"]["components"][0]
        state["thresholds_"] = component["weights"] @ component["extras"]
    members = run.ranked.selected.members
    no_columns = np.zeros(run.fitter.geometry.n_columns, dtype=bool)
    if groupings and (effects := run.fitter.effects(members, no_columns)):
        values = iter(effects.values[0].tolist())
        state["random_variances_"] = {
            g.name: float(v) for g, v in zip(groupings, effects.spreads[0], strict=True)
        }
        state["random_effects_"] = {
            g.name: {level: next(values) for level in g.levels} for g in groupings
        }


def _coefficient_tables(
    run: Run, best: Estimates, averages: Averages | None
) -> dict[str, Coefficients]:
    fitter, geometry, members = run.fitter, run.fitter.geometry, run.ranked.selected.members
    columns = np.concatenate(([-1], geometry.columns), dtype=np.int32)
    names = np.array([*run.data.design.column_names, INTERCEPT], dtype=object)[columns]
    units = np.concatenate(([1.0], geometry.scale[:-1]))

    def table(shown: Flags, mean: Floats, variance: Floats, df: float = np.inf) -> Coefficients:
        estimate, std_error = (
            (values / units).compress(shown, axis=1) for values in (mean, np.sqrt(variance))
        )
        return Coefficients(
            name=names[shown], column=columns[shown], estimate=estimate, std_error=std_error, df=df
        )

    active = geometry.active_columns(members)[0][0]
    has_scale = (fitter.family.has_scale or run.options.criterion in QUASI) and not fitter.n_levels
    df = float(fitter.residual_df[np.count_nonzero(active)]) if has_scale else np.inf
    tables = {
        "best": table(
            np.concatenate(([fitter.has_intercept], active)), best.coef[0], best.variance[0], df
        )
    }
    if thresholds := fitter.family.thresholds(run.data.response.classes):
        _append_thresholds(tables["best"], thresholds, fitter, members, best)
    if averages:
        shown = by_coefficient(averages.importance, geometry, fitter.has_intercept) > 0
        tables["full"] = table(shown, *averages.full)
        tables["conditional"] = table(shown, *averages.conditional)
    return tables


def _append_thresholds(
    table: Coefficients, names: list[str], fitter: Fitter, members: Flags, best: Estimates
) -> None:
    geometry = fitter.geometry
    root = fitter.roots(members, np.ones(geometry.n_columns, dtype=bool))[0]
    root = root[-len(names) :] + (geometry.centre / geometry.scale)[:-1] @ root[1 : -len(names)]
    table["name"] = np.append(table["name"], names)
    table["column"] = np.append(table["column"], [-1] * len(names))
    table["estimate"] = np.hstack([table["estimate"], public_parameters(fitter, best)[1]])
    table["std_error"] = np.hstack([table["std_error"], np.linalg.norm(root, axis=1)[None]])


def _kept(run: Run, clock: Clock) -> Kept | None:
    fitters, models, geometry = run.problem.fitters, run.ranked.models, run.fitter.geometry
    widths = np.array([*map(len, run.data.design.term_columns)], dtype=int)
    is_single = (widths == 1) & (geometry.widths == 1) & (run.fitter.n_predictors == 1)
    is_plain = (
        len(fitters) == 1 and isinstance(fitters[0], LeastSquares) and geometry.is_independent
    )
    if is_plain and len(models.k) > geometry.n_columns / 2:
        units = geometry.scale[-1] / geometry.scale[:-1]
        return Kept(
            is_single=is_single, values=pack(geometry.factor), units=units, owner=geometry.owner
        )
    columns = geometry.starts[:-1][is_single]
    values = np.zeros((len(models.k), len(columns)))
    try:
        for position, fitter in enumerate(fitters if len(columns) else []):
            rows = np.flatnonzero(models.family == position)
            for span in row_spans(len(rows), geometry.n_columns):
                coef = fitter.slopes(models.members[rows[span]], clock)
                values[rows[span]] = coef[:, columns] / geometry.scale[columns]
    except OutOfTime:
        return None
    return Kept(is_single=is_single, values=pack(values, _SLOPE_BYTES), units=None, owner=None)


def _facts(run: Run, estimates: Estimates, averages: Averages | None) -> Facts:
    fitter, space, ranked, ranking = run.fitter, run.problem.space, run.ranked, run.ranked.ranking
    details = fitter.details(ranked.selected.members[0], estimates)
    dispersions = (
        dict(zip(fitter.family.dispersions, details.dispersions.tolist(), strict=True))
        | fitter.family.constants()
    )
    if run.options.criterion in QUASI:
        dispersions["c_hat"] = fitter.c_hat
    n_contiguous = len(ranked.models.k)
    if ranking.per_size:
        n_contiguous = int(
            (ranked.models.score <= ranking.cutoffs(len(space.rules.root)).min()).sum()
        )
    all_count = all(
        f.geometry.is_independent and f.penalty[-1] < np.inf for f in run.problem.fitters
    )
    return Facts(
        criterion=label(run.options.criterion),
        n=fitter.setting.n,
        k=int(ranked.selected.k[0]),
        status=fitter.status_name(ranked.selected.status[0]),
        families=[other.family.name for other in run.problem.fitters],
        weights=_kind_of_weights(run, averages) if averages else None,
        is_complete=ranked.is_complete,
        n_contiguous=n_contiguous,
        has_every_size=ranking.per_size or len(ranked.models.k) < ranking.n_models,
        n_weighed=_count(run, all_count),
        n_listed=None if space.listed is None else len(space.listed),
        rules=tuple(space.search_rules),
        all_are_candidates=all_count,
        dispersions=dispersions,
        deviations=_deviations(run),
        ambiguous=notes.ambiguous_columns(run),
        notes=list(notes.notes(run, details)),
    )


def _kind_of_weights(run: Run, averages: Averages) -> str:
    if run.options.weights_over == "kept":
        return "kept"
    return "exact" if averages.is_exact else "sampled"


def _count(run: Run, all_are_candidates: bool) -> int | None:
    """Of the candidates, where the rules alone do not give it and it is cheap."""
    counts, space = [part.n_models for part in run.weighed if part], run.problem.space
    if counts and None not in counts and run.options.weights_over == "all":
        return sum(filter(None, counts))
    if all_are_candidates or space.size > _MOST_COUNTED:
        return None
    chunks = list(space.chunks(_SECONDS_PER_COUNT, Clock()))
    return sum(
        len(fitter.candidates(chunk)[0]) for fitter in run.problem.fitters for chunk in chunks
    )


def _deviations(run: Run) -> Floats:
    """The sample standard deviation of each numeric column."""
    geometry, design, weights = run.fitter.geometry, run.data.design, run.data.weights
    total = weights.values.sum()
    n = weights.repeats.sum()
    deviations = np.ones(len(design.column_names))
    spreads = geometry.scale[:-1] / np.sqrt(total)
    if not run.options.intercept:  # then the columns were not centred
        spans = row_spans(design.rows.n_rows, len(deviations))
        sums = sum(weights.values[span] @ design.rows.read(span) for span in spans)
        means = np.asarray(sums)[geometry.columns] / total
        spreads = spreads * np.sqrt(np.maximum(1 - (means / spreads) ** 2, 0.0))
    deviations[geometry.columns] = spreads * np.sqrt(n / max(n - 1, 1))
    return np.where(design.is_numeric, deviations, 1.0)
