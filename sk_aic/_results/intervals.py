"""Standard errors and intervals of predictions, by the delta method."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sk_aic._families import FAMILIES
from sk_aic._families.base import Family
from sk_aic._families.links import IDENTITY, Link
from sk_aic._linalg.tolerances import TINY
from sk_aic._results.prediction import Block, at_levels, in_class_order, linear_predictors, means
from sk_aic._results.state import Component, Errors, Predictor, needs_refit, unpack
from sk_aic._results.tables import quantile
from sk_aic._types import Columns, Floats

KINDS = ("mean", "observation")
_CELLS = 2**21
_DIFFERENCE = 1e-5  # relative; central differences are then good to ten digits


def predict_interval(
    predictor: Predictor, blocks: Iterator[Block], level: float, kind: str
) -> Columns:
    _check(predictor, kind)
    reach = quantile(level, predictor["df"])
    interval = _of_mean if kind == "mean" else _of_observation
    parts = [
        [in_class_order(predictor, part) for part in interval(predictor, block, reach)]
        for block in blocks
    ]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    if not FAMILIES[predictor["components"][0]["family"]].is_multi_class:
        columns = [column[:, -1] for column in columns]
    return dict(zip(("estimate", "std_error", "lower", "upper"), columns, strict=True))


def _check(predictor: Predictor, kind: str) -> None:
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    for component in predictor["components"]:
        if (errors := component["errors"]) is None:
            raise needs_refit("predict_interval")
        if kind == "observation" and errors["noise"] is None:
            raise ValueError(
                f'kind="observation" needs a normal response, and family={component["family"]!r} '
                'has none. Pass kind="mean".'
            )


def _of_mean(predictor: Predictor, block: Block, reach: float) -> tuple[Floats, ...]:
    """The interval is symmetric on the link scale, so it stays within the range of the mean."""
    estimate, variance = _mean_and_spread(predictor, block)
    for component, errors, models, root in _error_batches(predictor, block):
        variance = variance + np.tensordot(
            errors["weights"][models],
            _variance(predictor, component, errors, models, root, block),
            1,
        )
    error, link = np.sqrt(variance), _shared_link(predictor)
    with np.errstate(all="ignore"):
        centre, slope = link.link(estimate), link.slope(estimate)
        if len(estimate) > 1:  # 1 − p would cancel
            rest = (1 - np.eye(len(estimate))) @ estimate
            centre, slope = np.log(estimate + TINY**3) - np.log(rest + TINY**3), estimate * rest
        half = reach * np.where(error > 0, error / slope, 0.0)
        return estimate, error, link.mean(centre - half), link.mean(centre + half)


def _of_observation(predictor: Predictor, block: Block, reach: float) -> tuple[Floats, ...]:
    """A mixture of normals, or of their exponentials. The interval is on the scale of the link."""
    (estimate, variance), link = _mean_and_spread(predictor, block), _shared_link(predictor)
    weights, centres, spreads = [], [], []
    for component, errors, models, root in _error_batches(predictor, block):
        rows, family = errors["rows"][models], FAMILIES[component["family"]]
        eta = linear_predictors(component, rows, block)
        spread = _observation_variance(predictor, errors, models, root, block)
        mean = family.mean(eta, component["extras"][rows])
        on_response = spread if family.link == IDENTITY else mean**2 * np.expm1(spread)
        variance = variance + np.tensordot(errors["weights"][models], on_response, 1)
        weights.append(errors["weights"][models])
        centres.append(eta if family.link == link else mean)
        spreads.append(spread if family.link == link else on_response)
    shares, centre = np.concatenate(weights), np.concatenate(centres)
    middle = np.tensordot(shares, centre, 1)
    half = reach * np.sqrt(
        np.tensordot(shares, np.concatenate(spreads) + (centre - middle) ** 2, 1)
    )
    return estimate, np.sqrt(variance), link.mean(middle - half), link.mean(middle + half)


def _shared_link(predictor: Predictor) -> Link:
    links = {FAMILIES[component["family"]].link for component in predictor["components"]}
    return links.pop() if len(links) == 1 else IDENTITY


def _mean_and_spread(predictor: Predictor, block: Block) -> tuple[Floats, Floats]:
    """Outputs × rows: the average, and the variance between the models."""
    estimate: Any = sum(np.tensordot(weights, own, 1) for weights, own in means(predictor, block))
    return estimate, np.asarray(
        sum(np.tensordot(w, (own - estimate) ** 2, 1) for w, own in means(predictor, block))
    )


def _error_batches(
    predictor: Predictor, block: Block
) -> Iterator[tuple[Component, Errors, slice, Floats]]:
    for component in predictor["components"]:
        errors = component["errors"]
        assert errors is not None
        roots = unpack(errors["roots"])
        if np.isnan(roots).any():
            raise ValueError(
                "predict_interval needs standard errors, and an estimator that is refitted on each "
                "subset has none. Use LinearRegression() for intervals."
            )
        n_outputs = roots.shape[1] // (1 + len(predictor["centres"])) + component["extras"].shape[1]
        step = max(_CELLS // (len(block.columns) * roots.shape[2] * n_outputs), 1)
        for start in range(0, len(roots), step):
            yield component, errors, slice(start, start + step), roots[start : start + step]


def _eta_root(
    predictor: Predictor, errors: Errors, models: slice, root: Floats, block: Block, q: int
) -> tuple[Floats, Floats | float]:
    """Models × linear predictors × rows × the root's columns, and what the effects add to the
    variance apart from that."""
    centred = np.column_stack([np.ones(len(block.columns)), block.columns - predictor["centres"]])[
        None
    ]
    apart: Floats | float = 0.0
    if errors["effects"] is not None:
        variances, shared, leanings = (
            at_levels(values[models], block) for values in errors["effects"][:3]
        )
        centred, apart = centred - leanings, (variances + (shared**2).sum(axis=2))[:, None]
    size = centred.shape[2]
    return centred[:, None] @ root[:, : q * size].reshape(len(root), q, size, -1), apart


def _variance(
    predictor: Predictor,
    component: Component,
    errors: Errors,
    models: slice,
    root: Floats,
    block: Block,
) -> Floats:
    """Models × outputs × rows."""
    rows = errors["rows"][models]
    eta, extras = linear_predictors(component, rows, block), component["extras"][rows]
    in_eta, in_extras = _derivatives(FAMILIES[component["family"]], eta, extras)
    eta_root, apart = _eta_root(predictor, errors, models, root, block, eta.shape[1])
    whole = np.einsum("qbon,bqnw->bonw", in_eta, eta_root)
    if in_extras.any():
        whole += np.einsum("ebon,bew->bonw", in_extras, root[:, root.shape[1] - extras.shape[1] :])
    return np.asarray(np.einsum("bonw,bonw->bon", whole, whole) + in_eta[0] ** 2 * apart)


def _observation_variance(
    predictor: Predictor, errors: Errors, models: slice, root: Floats, block: Block
) -> Floats:
    """On the link scale. A new group brings its grouping's variance."""
    assert errors["noise"] is not None
    eta_root, apart = _eta_root(predictor, errors, models, root, block, 1)
    variance = (eta_root**2).sum(axis=3) + apart + errors["noise"][models, None, None]
    return (
        variance
        if errors["effects"] is None
        else variance + (errors["effects"][3][models] @ (block.levels < 0))[:, None]
    )


def _derivatives(family: Family, eta: Floats, extras: Floats) -> tuple[Floats, Floats]:
    """Of the mean in each linear predictor, and in each extra: those × models × outputs × rows."""
    slopes = []
    for way in np.eye(eta.shape[1]):
        step = _DIFFERENCE * (1 + np.abs(eta).max(axis=1, keepdims=True))
        slopes.append(
            (
                family.mean(eta + step * way[:, None], extras)
                - family.mean(eta - step * way[:, None], extras)
            )
            / (2 * step)
        )
    for way in _DIFFERENCE * np.eye(extras.shape[1]):
        slopes.append(
            (family.mean(eta, extras + way) - family.mean(eta, extras - way)) / (2 * _DIFFERENCE)
        )
    every = np.array(slopes)
    if family.is_classifier:  # near 1 a probability has no digits left, but they all sum to 1
        every = np.where(
            family.mean(eta, extras) > 0.5, -((1 - np.eye(every.shape[2])) @ every), every
        )
    return every[: eta.shape[1]], every[eta.shape[1] :]
