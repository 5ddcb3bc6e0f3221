"""What the report says about the data, which the fitted selector no longer holds."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy.special import chdtrc, logsumexp

from sk_aic._criteria import QUASI, label
from sk_aic._families import DEFAULT, FOR_LABELS
from sk_aic._families.links import LOG
from sk_aic._fitters.base import Details
from sk_aic._plan import shifts_to_mean
from sk_aic._stages.run import Run
from sk_aic._subsets.ranking import BOUNDARY, SEPARATION, Models
from sk_aic._subsets.rules import DROPPED
from sk_aic._types import Floats
from sk_aic._words import counted, listing

_MOST_NAMED = 20
_OVERDISPERSED, _BY_CHANCE = 1.5, 1e-3  # ĉ, and the p-value of its χ²
_MOST_DIAGNOSED = 10  # separated models whose terms are looked up
_WIDEST_LOG = 20.0  # no two exposures differ by a factor of e²⁰
_CLEAR_GAIN, _SURE_GAIN = 0.01, 5.0  # in log-likelihood: for each count, and for all together
BINARY_ADVICE = f'For a logistic model and its probabilities, pass family="{FOR_LABELS[0]}".'


def notes(run: Run, details: Details) -> Iterator[str]:
    yield from _about_the_rows(run)
    yield from _about_dependence(run)
    yield from _about_empty_columns(run)
    yield from _about_the_response(run, details)
    yield from _about_large_models(run)
    yield from _about_separation(run)
    if run.weighed and shifts_to_mean(run.fitter, run.problem.fitters):
        yield (
            "The averaged intercept is that of the mean, in every family. The selected model's is "
            f"that of {run.fitter.family.intercept_meaning}."
        )


def separating_terms(run: Run, models: Models) -> list[str]:
    """Those that predict some rows perfectly, in any of these separated models."""
    involved = np.zeros(models.members.shape[1], dtype=bool)
    for members, family in zip(models.members, models.family, strict=True):
        diverging = run.problem.fitters[family].diverging_terms(members)
        involved |= diverging if diverging.any() else members
    return list(compress(run.data.candidates.terms.names, involved))


def ambiguous_columns(run: Run) -> list[int]:
    """The design columns whose coefficient means different things in different models."""
    geometry, design = run.fitter.geometry, run.data.design
    if not (geometry.circuits or design.empty_cells):
        return []
    columns = {
        int(c)
        for circuit in geometry.circuits
        for c in geometry.columns[[circuit.column, *circuit.others]]
    }
    with_gaps = {term for term, _ in design.empty_cells}
    needed = {lower for term, lower in run.data.candidates.terms.needs if term in with_gaps}
    return sorted(columns.union(*(design.term_columns[term] for term in with_gaps | needed)))


def _about_the_rows(run: Run) -> Iterator[str]:
    weights, n_used, n_lost = run.data.weights, run.data.table.n_rows, run.data.n_incomplete
    if n_lost:
        yield f"Left out for missing values: {counted(n_lost, 'row')} of {n_lost + n_used:,}."
    if weights.are_given and weights.kind == "sampling":
        yield (
            f"The sampling weights of {counted(n_used, 'row')} are rescaled to Kish's effective "
            "size, which approximates a design-based AIC."
        )


def _about_dependence(run: Run) -> Iterator[str]:
    geometry = run.fitter.geometry
    if not geometry.circuits:
        return
    names = [run.data.design.column_names[column] for column in geometry.columns]
    ties = [
        f"{names[column]!r} is a linear function of {listing([names[c] for c in others], None)}"
        for column, others, _ in geometry.circuits[:_MOST_NAMED]
    ]
    if more := len(geometry.circuits) - len(ties):
        ties.append(f"and {more} more")
    once = " Subsets that span the same columns are one model, counted once."
    once *= not run.options.refits
    yield f"Some columns are linearly dependent: {'; '.join(ties)}.{once}"


def _about_empty_columns(run: Run) -> Iterator[str]:
    design, inputs = run.data.design, run.data.candidates.terms.inputs
    if design.empty_cells:
        cells = listing([cell for _, cell in design.empty_cells], _MOST_NAMED)
        yield f"Empty cells, which no row falls in: {cells}."
    if run.fitter.geometry.n_columns == sum(map(len, design.term_columns)):
        return
    fitted, explained = set(run.fitter.geometry.columns.tolist()), dict(design.empty_cells)
    idle = [
        design.column_names[column]
        for term, columns in enumerate(design.term_columns)
        if term not in explained and run.data.unread.isdisjoint(inputs[term])
        for column in columns
        if column not in fitted
    ]
    if idle:
        yield (
            f"No coefficient is fitted for {listing(idle, _MOST_NAMED)}: each is constant, or a "
            "linear function of the rest of its term."
        )


def _about_the_response(run: Run, details: Details) -> Iterator[str]:
    data, family, y = run.data, run.fitter.family, run.data.response.values
    if family.name == DEFAULT.name and y.max() == 1 and y.min() == 0 and (y == y.round()).all():
        yield f"y holds only 0 and 1, and was fitted by least squares. {BINARY_ADVICE}"
    offset, column = data.offset, data.offset_column
    if offset is not None and column is not None and family.link == LOG and _is_exposure(run):
        yield (  # that would explain any overdispersion too
            f"The offset {data.table.names[column]!r} runs from {offset.min():g} to "
            f"{offset.max():g}, and seems not to be logged. An offset is on the link scale: pass "
            "the log of the exposure."
        )
    elif _is_overdispersed(run, details.overdispersion):
        yield (
            f"The data are overdispersed: c-hat = {details.overdispersion:.3g} in the selected "
            "model, where 1 is expected. Its errors are then too small, and too many terms are "
            f'kept. Pass criterion="qaic"{family.wider_advice}.'
        )


def _is_overdispersed(run: Run, c_hat: float) -> bool:
    if run.fitter.family.is_classifier and not run.data.response.is_proportion:
        return False  # single trials cannot tell
    if run.options.criterion in QUASI or not c_hat > _OVERDISPERSED:
        return False
    df = run.fitter.setting.n - run.ranked.selected.k[0]
    return bool(chdtrc(df, c_hat * df) < _BY_CHANCE)


def _is_exposure(run: Run) -> bool:
    """Whether y is in proportion to the offset itself, more than to its exponential or to nothing.

    Each is judged by the log-likelihood of how the total of y is shared among the rows.
    """
    offset, weights = run.data.offset, run.data.weights.values
    if offset is None or offset.min() < 0 or np.ptp(offset) == 0:
        return False
    amounts = weights * (run.data.response.values / run.data.response.values.max())
    shares, is_wide = amounts / amounts.sum(), np.ptp(offset) > _WIDEST_LOG

    def fit(log_mean: Floats) -> float:
        return float(shares @ log_mean - logsumexp(log_mean, b=weights))

    gain = fit(np.log(np.maximum(offset, offset[offset > 0].min())))
    gain -= fit(offset) if is_wide else max(fit(offset), fit(0 * offset))
    effective_rows = 1 / (shares**2 / run.data.weights.repeats).sum()
    return bool(gain > _CLEAR_GAIN and (is_wide or gain * effective_rows > _SURE_GAIN))


def _about_large_models(run: Run) -> Iterator[str]:
    """Said only if the rules would allow a model of that size."""
    fitter, space = run.fitter, run.problem.space
    if fitter.penalty[-1] < np.inf:
        return
    widths = fitter.geometry.widths * (space.rules.root != DROPPED)
    if space.listed is None:
        widest = np.sort(widths)[::-1][: space.rules.max_size].sum()
    else:
        widest = (space.listed @ widths).max()
    if fitter.penalty[min(widest, fitter.geometry.basis.sum())] < np.inf:
        return
    reason = "they have no residual degree of freedom"
    if fitter.residual_df[(fitter.penalty == np.inf).argmax()] > 0:
        reason = f"{label(run.options.criterion)} is undefined for them"
    largest = fitter.k[fitter.penalty < np.inf].max()
    yield f"Models with k above {largest} are left out: with n = {fitter.setting.n:,.0f}, {reason}."


def _about_separation(run: Run) -> Iterator[str]:
    selected, kept = run.ranked.selected, run.ranked.models
    if not (selected.status[0] or np.count_nonzero(kept.status)):
        return
    if selected.status[0] % BOUNDARY == SEPARATION:
        where, models = "the selected model", selected
    elif (rows := np.flatnonzero(kept.status % BOUNDARY == SEPARATION)).size:
        where, models = f"{len(rows):,} of the ranked models", kept.take(rows[:_MOST_DIAGNOSED])
    else:
        return
    yield (
        f"Separation in {where}: some rows are predicted perfectly by "
        f"{listing(separating_terms(run, models), None)}. Such a model is scored at the supremum "
        "of its likelihood. Its coefficients, errors and predictions are Firth's bias-reduced "
        "ones, in averages too."
    )
