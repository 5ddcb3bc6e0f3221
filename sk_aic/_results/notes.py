"""What the report says about the data, which the fitted selector no longer holds."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, logsumexp, xlogy

from sk_aic._criteria import QUASI, label
from sk_aic._families import DEFAULT, FOR_LABELS
from sk_aic._families.links import LOG
from sk_aic._fitters.base import Details
from sk_aic._plan import shifts_to_mean
from sk_aic._stages.run import Run
from sk_aic._subsets.ranking import BOUNDARY, SEPARATION
from sk_aic._words import counted, listing

_MOST_NAMED = 20
_OVERDISPERSED, _BY_CHANCE = 1.5, 1e-3  # ĉ, and the p-value of its χ²
_WIDE_OFFSET = 3.0  # the range of an offset that could plainly be an exposure
BINARY_ADVICE = f'For a logistic model and its probabilities, pass family="{FOR_LABELS[0]}".'


def notes(run: Run, details: Details) -> Iterator[str]:
    data, fitter = run.data, run.fitter
    if data.n_incomplete:
        yield f"Left out for missing values: {counted(data.n_incomplete, 'row')} of {data.n_incomplete + data.table.n_rows:,}."
    if data.weights.are_given and data.weights.kind == "sampling":
        yield f"The sampling weights of {counted(data.table.n_rows, 'row')} are rescaled to Kish's effective size, which approximates a design-based AIC."
    yield from _about_the_columns(run)
    yield from _about_the_response(run, details)
    if fitter.penalty[min(fitter.geometry.basis.sum(), len(fitter.penalty) - 1)] == np.inf:
        largest = fitter.k[fitter.penalty < np.inf].max()
        reason = (
            f"{label(run.options.criterion)} is undefined for them"
            if fitter.residual_df[(fitter.penalty == np.inf).argmax()] > 0
            else "they have no residual degree of freedom"
        )
        yield f"Models with k above {largest} are left out: with n = {fitter.setting.n:,.0f}, {reason}."
    if (run.ranked.models.status % BOUNDARY == SEPARATION).any():
        yield "A model with separation is scored at the supremum of its likelihood. Its coefficients, errors and predictions are Firth's bias-reduced ones, in averages too."
    if run.weighed and shifts_to_mean(fitter, run.problem.fitters):
        yield f"The averaged intercept is that of the mean, in every family. The selected model's is that of {fitter.family.intercept_meaning}."


def ambiguous_columns(run: Run) -> list[int]:
    """The design columns whose coefficient means different things in different models."""
    geometry, design = run.fitter.geometry, run.data.design
    columns = {
        int(c)
        for circuit in geometry.circuits
        for c in geometry.columns[[circuit.column, *circuit.others]]
    }
    with_gaps = {term for term, _ in design.empty_cells}
    needed = {lower for term, lower in run.data.candidates.terms.needs if term in with_gaps}
    return sorted(columns.union(*(design.term_columns[term] for term in with_gaps | needed)))


def _about_the_columns(run: Run) -> Iterator[str]:
    geometry, design, terms = run.fitter.geometry, run.data.design, run.data.candidates.terms
    names = design.column_names
    if geometry.circuits:
        ties = [
            f"{names[geometry.columns[column]]!r} is a linear function of {listing([names[c] for c in geometry.columns[others]])}"
            for column, others, _ in geometry.circuits[:_MOST_NAMED]
        ]
        more = f"; and {len(geometry.circuits) - len(ties)} more" * (
            len(geometry.circuits) > len(ties)
        )
        once = (
            ""
            if run.options.refits
            else " Subsets that span the same columns are one model, counted once."
        )
        yield f"Some columns are linearly dependent: {'; '.join(ties)}{more}.{once}"
    if design.empty_cells:
        yield f"Empty cells, which no row falls in: {listing([cell for _, cell in design.empty_cells], _MOST_NAMED)}."
    if geometry.n_columns < sum(map(len, design.term_columns)):
        kept, skipped = set(geometry.columns.tolist()), {term for term, _ in design.empty_cells}
        idle = [
            names[c]
            for term, own in enumerate(design.term_columns)
            for c in own
            if c not in kept
            and term not in skipped
            and not set(terms.inputs[term]) & run.data.unread
        ]
        if idle:
            yield f"No coefficient is fitted for {listing(idle, _MOST_NAMED)}: each is constant, or a linear function of the rest of its term."


def _about_the_response(run: Run, details: Details) -> Iterator[str]:
    data, family, c_hat = run.data, run.fitter.family, details.overdispersion
    y = data.response.values
    if family.name == DEFAULT.name and y.max() == 1 and y.min() == 0 and (y == y.round()).all():
        yield f"y holds only 0 and 1, and was fitted by least squares. {BINARY_ADVICE}"
    can_tell = not family.is_classifier or data.response.is_proportion  # single trials cannot
    if can_tell and c_hat > _OVERDISPERSED and run.options.criterion not in QUASI:
        df = run.fitter.setting.n - run.ranked.selected.k[0]
        if chdtrc(df, c_hat * df) < _BY_CHANCE:
            yield (
                f"The data are overdispersed: c-hat = {c_hat:.3g} in the selected model, where 1 is expected. "
                f'Its errors are then too small, and too many terms are kept. Pass criterion="qaic"{family.wider_advice}.'
            )
    if data.offset is not None and family.link == LOG and _is_exposure(run):
        yield (
            f"The offset {data.table.names[data.offset_column or 0]!r} runs from {data.offset.min():g} to "
            f"{data.offset.max():g}, and seems not to be logged. An offset is on the link scale: pass the log of the exposure."
        )


def _is_exposure(run: Run) -> bool:
    """Whether y follows the offset itself, and its exponential less than it follows nothing."""
    offset, amounts = run.data.offset, run.data.response.values * run.data.weights.values
    if offset is None or offset.min() < 0 or np.ptp(offset) < _WIDE_OFFSET:
        return False
    as_given = amounts @ (offset - logsumexp(offset))
    logged = xlogy(amounts, np.maximum(offset, offset[offset > 0].min()) / offset.sum()).sum()
    return bool(as_given < min(logged, -amounts.sum() * np.log(len(offset))) - amounts.sum() / 20)
