"""Predictions from a stored predictor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from sk_aic._control import warn
from sk_aic._design.coding import Unseen, coded_rows, level_codes, missing_values
from sk_aic._design.dataset import read_offset
from sk_aic._design.table import Table
from sk_aic._families import FAMILIES
from sk_aic._families.base import Classifier
from sk_aic._linalg.reduction import Rows, row_spans
from sk_aic._results.state import Component, Predictor
from sk_aic._types import Floats, Ints
from sk_aic._words import listing

_CELLS = 2**20  # rows times models in one product


class Block(NamedTuple):
    """Some rows of X."""

    columns: Floats  # rows × the predictor's columns
    offset: Floats | float
    levels: Ints  # groupings × rows: each one's place among all levels, or −1 for a new one


def read_blocks(predictor: Predictor, table: Table, handle_unknown: str) -> Iterator[Block]:
    unseen: Unseen = {}
    rows = _design_rows(predictor, table, unseen)
    if unseen:
        _report_unseen(predictor, unseen, handle_unknown)
    offset, levels = read_offset(table, predictor["offset"]), _group_levels(predictor, table)
    for span in row_spans(rows.n_rows, max(len(rows.epsilon), table.n_columns)):
        columns = np.asarray(rows.read(span), dtype=float)
        if not np.isfinite(columns).all():
            bad = np.flatnonzero(~np.isfinite(columns).all(axis=0))
            raise missing_values([predictor["column_names"][j] for j in bad])
        yield Block(columns, 0.0 if offset is None else offset[span], levels[:, span])


def linear_predictors(component: Component, models: Any, block: Block) -> Floats:
    """Models × linear predictors × rows."""
    coef, X = component["coef"][models], block.columns
    slopes = coef[:, :, 1:].reshape(len(coef) * coef.shape[1], X.shape[1])
    eta = (slopes @ X.T).reshape(*coef.shape[:2], len(X)) + coef[:, :, :1] + block.offset
    if component["effects"] is not None:
        eta += at_levels(component["effects"][models], block)[:, None]
    return eta


def at_levels(values: Floats, block: Block) -> Floats:
    """From models × levels × anything to models × rows × that, summed over the groupings."""
    is_known = (block.levels >= 0).reshape(*block.levels.shape, *[1] * (values.ndim - 2))
    return np.asarray((values[:, block.levels] * is_known).sum(axis=1))


def means(predictor: Predictor, block: Block) -> Iterator[tuple[Floats, Floats]]:
    """A few models at a time: their weights, and models × outputs × rows."""
    for component, models in _batches(predictor, block):
        eta = linear_predictors(component, models, block)
        yield (
            component["weights"][models],
            FAMILIES[component["family"]].mean(eta, component["extras"][models]),
        )


def mean_response(predictor: Predictor, block: Block) -> Floats:
    """Rows × outputs: one column for a mean, or a probability for each of `classes_`."""
    total = sum(np.tensordot(weights, own, 1) for weights, own in means(predictor, block))
    return in_class_order(predictor, np.asarray(total))


def log_probabilities(predictor: Predictor, block: Block) -> Floats:
    """The log of `mean_response`, which stays finite where that underflows."""
    parts = []
    for component, models in _batches(predictor, block):
        family = FAMILIES[component["family"]]
        assert isinstance(family, Classifier)
        own = family.log_mean(
            linear_predictors(component, models, block), component["extras"][models]
        )
        parts.append(logsumexp(own + np.log(component["weights"][models])[:, None, None], axis=0))
    return in_class_order(predictor, logsumexp(parts, axis=0))


def in_class_order(predictor: Predictor, outputs: Floats) -> Floats:
    """From outputs × rows to rows × outputs."""
    return outputs.T if predictor["class_order"] is None else outputs[predictor["class_order"]].T


def _batches(predictor: Predictor, block: Block) -> Iterator[tuple[Component, slice]]:
    step = max(1, _CELLS // len(block.columns))
    for component in predictor["components"]:
        for start in range(0, len(component["weights"]), step):
            yield component, slice(start, start + step)


def _design_rows(predictor: Predictor, table: Table, unseen: Unseen) -> Rows:
    if predictor["coding"]["formula"] is None:
        return coded_rows(table, predictor["coding"], predictor["inputs"], unseen)
    from sk_aic._design.formula_columns import formula_rows

    names, rows = formula_rows(
        table, predictor["coding"], predictor["terms"], predictor["has_intercept"], unseen
    )
    if len(names) == len(predictor["column_names"]):
        return rows
    # Format 1 has no column for some levels.
    wanted = [names.index(name) for name in predictor["column_names"]]
    return Rows(rows.n_rows, lambda span: rows.read(span)[:, wanted], rows.epsilon[wanted])


def _report_unseen(predictor: Predictor, unseen: Unseen, handle_unknown: str) -> None:
    found = "; ".join(
        f"{name!r} has the level{'s' * (len(levels) > 1)} {listing(levels, 5)}"
        for name, levels in unseen.items()
    )
    message = f"X holds levels that were not seen in fit: {found}."
    if handle_unknown == "error" or predictor["components"][0]["errors"] is None:
        raise ValueError(
            f'{message} To give them the mean effect of their term, fit with handle_unknown="mean".'
        )
    warn(UserWarning(f"{message} Each gets the mean effect of its term."))


def _group_levels(predictor: Predictor, table: Table) -> Ints:
    places, start = np.empty((len(predictor["groupings"]), table.n_rows), dtype=np.int64), 0
    for row, (j, levels) in zip(places, predictor["groupings"], strict=True):
        row[:] = level_codes(table.labels_of(j), table.names[j], levels, {})
        row[row >= 0] += start
        start += len(levels)
    return places
