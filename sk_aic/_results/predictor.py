"""Builds the part of the fitted state that predicts."""

from typing import NamedTuple

import numpy as np

from sk_aic._families.base import CensoredFamily
from sk_aic._fitters.base import Estimates, Fitter
from sk_aic._fitters.least_squares import NormalFitter
from sk_aic._inference.sums import LinearAverage, Voters, Weighed, full_average
from sk_aic._linalg.reduction import row_spans
from sk_aic._linalg.tolerances import NEGLIGIBLE_WEIGHT, WELL_CONDITIONED
from sk_aic._results.state import Component, Errors, Predictor, pack
from sk_aic._stages.run import Run
from sk_aic._types import Columns, Flags, Floats, Ints

# An average over more than this is thinned: its lightest models are sampled evenly by weight.
_MOST_EFFECT_CELLS, _MOST_ERROR_CELLS = 2**23, 2**22
_MOST_ERROR_SECONDS = 2.0  # estimated
_FEWEST_MODELS = 16
_MILD_CONDITION = 1e4


class Places(NamedTuple):
    """Where a geometry's columns stand among the predictor's."""

    shown: Flags  # per column of the geometry
    places: Ints  # of those, after the intercept
    scale: Floats  # of those
    size: int  # with the intercept

    def pick(self, coef: Floats) -> Floats:
        return coef.compress(np.concatenate(([True], self.shown)), axis=2)

    def arrange(self, values: Floats, power: int = 1) -> Floats:
        """Along the last axis, from an intercept and the shown columns."""
        arranged = np.zeros((*values.shape[:-1], self.size))
        arranged[..., 0] = values[..., 0]
        arranged[..., self.places] = values[..., 1:] / self.scale**power
        return arranged


def make_predictor(
    run: Run,
    terms: Flags,
    voters: list[tuple[Fitter, Voters | Weighed]],
    log_total: float,
    df: float,
) -> Predictor:
    """`terms` are those that some voter holds."""
    data, geometry, used = run.data, run.fitter.geometry, terms.nonzero()[0].tolist()
    columns = sorted([column for term in used for column in data.design.term_columns[term]])
    shown = terms[geometry.owner]
    places = Places(
        shown,
        1 + np.array(columns, dtype=int).searchsorted(geometry.columns[shown]),
        geometry.scale[:-1][shown],
        1 + len(columns),
    )
    centres = np.zeros(len(columns))
    if not run.fitter.family.is_censored:  # a risk score is relative to columns of 0
        centres[places.places - 1] = geometry.centre[:-1][shown]
    seconds = min(_MOST_ERROR_SECONDS, run.options.max_time / 30) / len(voters)
    components = [
        _component(fitter, own, places, log_total, seconds)
        if isinstance(own, Voters)
        else _linear_component(fitter, own, places, log_total)
        for fitter, own in voters
    ]
    classes = data.response.classes
    return Predictor(
        coding=data.design.coding,
        labels=data.table.labels,
        terms=used,
        inputs=sorted({j for term in used for j in data.candidates.terms.inputs[term]}),
        column_names=[data.design.column_names[column] for column in columns],
        centres=centres,
        has_intercept=run.options.intercept,
        offset=data.offset_column,
        groupings=[(grouping.column, grouping.levels) for grouping in data.groupings],
        components=components,
        df=df,
        is_proportion=data.response.is_proportion,
        class_order=None if classes is None else np.argsort(classes),
        baseline=_baseline(run, columns, components[0]),
    )


def _component(
    fitter: Fitter, voters: Voters, places: Places, log_total: float, seconds: float
) -> Component:
    weights, n_levels = np.exp(voters.log_weights - log_total), fitter.n_levels
    if len(weights) > 1:
        rows, weights = _thin(weights, _MOST_EFFECT_CELLS // max(n_levels, 1))
        voters = voters.take(rows)
    coef, extras = public_parameters(fitter, voters.estimates)
    effects = fitter.effects(voters.members, np.zeros_like(places.shown)) if n_levels else None
    return Component(
        family=fitter.family.name,
        weights=weights,
        coef=places.arrange(places.pick(coef)),
        extras=extras,
        effects=effects.values if effects else None,
        errors=_errors(fitter, voters, weights, places, seconds),
    )


def public_parameters(fitter: Fitter, estimates: Estimates) -> tuple[Floats, Floats]:
    """Coefficients and extras. In a family without an intercept, the thresholds take it over."""
    if fitter.family.has_intercept:
        return estimates.coef, estimates.extras
    coef = estimates.coef.copy()
    coef[:, :, 0] = 0.0
    return coef, estimates.extras - estimates.coef[:, :, 0]


def _errors(
    fitter: Fitter, voters: Voters, weights: Floats, places: Places, seconds: float
) -> Errors:
    rows, q = np.zeros(1, dtype=np.int64), fitter.n_predictors
    if len(weights) > 1:
        rank = (voters.members @ fitter.geometry.widths).max() + 1
        cells = q * places.size * (q * rank + 2 * fitter.n_levels)
        rows, weights = _thin(
            weights, int(min(_MOST_ERROR_CELLS / cells, seconds / fitter.seconds_at(rank)))
        )
        voters = voters.take(rows)
    roots = fitter.roots(voters.members, places.shown).swapaxes(1, 2)
    size = q * (1 + len(places.scale))
    own = places.arrange(roots[:, :, :size].reshape(*roots.shape[:2], q, size // q))
    roots = np.concatenate([own.reshape(*roots.shape[:2], -1), roots[:, :, size:]], axis=2)
    effects = fitter.effects(voters.members, places.shown) if fitter.n_levels else None
    return Errors(
        rows=rows,
        weights=weights,
        roots=pack(roots.swapaxes(1, 2), _root_bytes(fitter)),
        noise=fitter.noise(voters.members, voters.estimates.extras)
        if isinstance(fitter, NormalFitter)
        else None,
        effects=effects._replace(leanings=places.arrange(effects.leanings, -1))[1:]
        if effects
        else None,
    )


def _root_bytes(fitter: Fitter) -> int:
    """Five leave nine digits. Collinear columns cancel some in a prediction, and need more."""
    condition = fitter.geometry.condition
    return 5 if condition < _MILD_CONDITION else 6 if condition < WELL_CONDITIONED else 8


def _linear_component(
    fitter: Fitter, weighed: Weighed, places: Places, log_total: float
) -> Component:
    """One model, whose covariance includes the spread between those that it stands for."""
    assert isinstance(weighed.voters, LinearAverage) and isinstance(fitter, NormalFitter)
    (covariance, noise), shown = weighed.voters, places.shown
    values, vectors = np.linalg.eigh(covariance[np.ix_(shown, shown)])
    root = np.pad(vectors * np.sqrt(values.clip(0)), (1, 0))
    root[0, 0] = np.sqrt(fitter.setting.intercept * noise / fitter.total_weight)
    roots = np.pad(places.arrange(root.T).T, [(0, 1), (0, 0)])[None]
    weights = np.exp([weighed.sums.log_weight - log_total])
    coef = full_average(weighed.sums, fitter.geometry)[0]
    errors = Errors(
        rows=np.zeros(1, dtype=np.int64),
        weights=weights,
        roots=pack(roots),
        noise=np.array([noise]),
        effects=None,
    )
    coef = places.arrange(places.pick(coef[None]))
    return Component(
        family=fitter.family.name,
        weights=weights,
        coef=coef,
        extras=np.array([[noise]]),
        effects=None,
        errors=errors,
    )


def _thin(weights: Floats, most: int) -> tuple[Ints, Floats]:
    """Rows, and weights with the same sum."""
    order, half = np.argsort(-weights, kind="stable"), max(most, _FEWEST_MODELS) // 2
    order = order[: max(np.count_nonzero(weights > NEGLIGIBLE_WEIGHT / len(weights)), 1)]
    if len(order) <= 2 * half:
        return order, weights[order]
    head, tail = order[:half], order[half:]
    running = weights[tail].cumsum()
    picks, counts = np.unique(
        running.searchsorted((np.arange(half) + 0.5) / half * running[-1]), return_counts=True
    )
    return np.append(head, tail[picks]), np.append(weights[head], counts * running[-1] / half)


def _baseline(run: Run, columns: list[int], component: Component) -> Columns | None:
    family, data = run.fitter.family, run.data
    if not isinstance(family, CensoredFamily):
        return None
    slopes, rows = component["weights"] @ component["coef"][:, 0, 1:], data.design.rows
    eta = np.concatenate(
        [rows.read(span)[:, columns] @ slopes for span in row_spans(rows.n_rows, len(rows.epsilon))]
    )
    return family.baseline(
        data.response, data.weights, eta if data.offset is None else eta + data.offset
    )
