"""y as the user holds it, y as a likelihood takes it, and the checks that families share."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from sk_aic._limits import MAX_CLASSES
from sk_aic._linalg.reduction import precision_of
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._types import Flags, Floats, Objects

_WHOLE = 1e-9  # the relative distance from a whole number that arithmetic on counts may leave


class Weights(NamedTuple):
    """Sampling weights are rescaled, and then act as frequencies."""

    values: Floats  # ones, if there are none
    are_given: bool = False
    kind: str = "frequency"

    @property
    def are_precisions(self) -> bool:
        return self.are_given and self.kind == "precision"

    @property
    def repeats(self) -> Floats:
        """How many observations each row stands for."""
        return np.ones(len(self.values)) if self.are_precisions else self.values


class Target(NamedTuple):
    values: Objects  # complete; structured if y has several columns
    weights: Weights
    categories: list[Any] | None = None  # if its type is categorical ...
    is_ordered: bool = False  # ... and declares their order


class Response(NamedTuple):
    values: Floats  # class numbers, for labels
    epsilon: float = EPSILON  # the relative precision that they were stored with
    classes: Objects | None = None  # by class number
    is_proportion: bool = False
    events: Flags | None = None  # of censored times, those that were observed
    warning: str | None = None


class NotNumbersError(ValueError):
    """y holds labels. The caller knows which families take those."""


def read_numbers(target: Target, family: str) -> Response:
    y = target.values
    others = list(y[:1]) if y.dtype.kind in "USmM" else []
    if y.dtype == object:
        others = [value for value in y if not isinstance(value, (Number, np.bool_))]
    if others:
        example = str(others[0])
        raise NotNumbersError(
            f"y holds text or dates, such as {example!r}, but family={family!r} needs numbers."
        )
    return Response(np.asarray(y, dtype=float), precision_of(y.dtype))


def read_positive(target: Target, family: str) -> Response:
    response = read_numbers(target, family)
    if response.values.min() <= 0:
        raise impossible(family, f"must be positive but holds {response.values.min():g}.")
    return response


def read_amounts(target: Target, family: str, noun: str) -> Response:
    """Zero or positive, and not all zero."""
    response = read_numbers(target, family)
    if response.values.min() < 0:
        raise impossible(family, f"holds the negative {noun} {response.values.min():g}.")
    if not response.values.any():
        raise impossible(family, "is all zero.")
    return response


def read_counts(target: Target, family: str) -> Response:
    response = read_amounts(target, family, "count")
    if not is_whole(response.values):
        advice = "For rates, pass the counts and the log exposure as offset."
        raise impossible(family, f"holds fractional counts. {advice}")
    return response._replace(values=response.values.round())


def plain_labels(y: Objects) -> Objects:
    """Objects that are all numbers become numbers."""
    if y.dtype != object:
        return y
    if len({isinstance(label, str) for label in y}) > 1:
        raise ValueError("y mixes text with numbers. Convert the labels to one or the other.")
    return y if isinstance(y[0], str) else np.array(y.tolist())


def read_classes(labels: Objects, weights: Weights) -> Response:
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. At least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES}.")
    return Response(codes.astype(float), classes=classes, warning=_check_trials(weights))


def _check_trials(weights: Weights) -> str | None:
    if not weights.are_precisions:
        return None
    advice = 'For survey or class-balancing weights, pass weight_type="sampling".'
    if not is_whole(weights.values):
        raise ValueError(
            'With class labels, weight_type="precision" counts trials, so sample_weight must give '
            f"whole numbers of successes, and it does not. {advice}"
        )
    if np.median(weights.values) < 10:
        return None
    return (
        f"sample_weight was read as numbers of trials, typically {np.median(weights.values):g} a "
        f"row, all with the row's one outcome. That much data keeps almost any term. {advice}"
    )


def impossible(family: str, reason: str) -> ValueError:
    return ValueError(f"family={family!r} cannot describe y, which {reason}")


def is_whole(values: Floats) -> bool:
    rest = values[values != values.round()]
    return bool((np.abs(rest - rest.round()) <= _WHOLE * np.maximum(np.abs(rest), 1)).all())
