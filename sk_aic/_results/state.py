"""What `fit` leaves on a selector. It is plain data, so that a pickle outlives this code.

Any change to it needs a new format version, and a step in `migrate.py`.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from sk_aic._design.coding import Coding
from sk_aic._types import Columns, Flags, Floats, Ints, Objects

FORMAT_VERSION = 2

_FEW_VALUES = 128  # which are not worth rounding

# An array's shape, which entries are not 0, and the leading bytes of each of those.
Packed = tuple[tuple[int, ...], bytes, bytes]


class Errors(TypedDict):
    """For intervals, of some models that stand for all in their component."""

    rows: Ints
    weights: Floats
    roots: Packed  # as `Fitter.roots`, for the predictor's columns in their own units
    noise: Floats | None  # the variance of an observation, in a normal family
    effects: tuple[Floats, ...] | None  # the fields of `Effects` after the values


class Component(TypedDict):
    """One family's models, whose predictions are averaged. The selected model is a set of one."""

    family: str
    weights: Floats
    coef: Floats  # models × linear predictors × (intercept, the predictor's columns)
    extras: Floats
    effects: Floats | None  # models × the levels of all groupings
    errors: Errors | None  # None if it comes from format 1


class Predictor(TypedDict):
    """Only the terms in use are kept, so that other columns may hold anything at `predict`."""

    coding: Coding
    labels: list[Any] | None  # of a frame's columns
    terms: list[int]
    inputs: list[int]
    column_names: list[str]
    centres: Floats
    has_intercept: bool
    offset: int | None
    groupings: list[tuple[int, list[Any]]]  # a column of X and its levels
    components: list[Component]
    df: float  # of Student's t; infinite for the normal
    is_proportion: bool
    class_order: Ints | None  # for each of `classes_`, its place among the family's outputs
    baseline: Columns | None


class Coefficients(TypedDict):
    name: Objects
    column: NDArray[np.integer]  # its place in `coef_names_`; −1 for an intercept or threshold
    estimate: Floats  # linear predictors × names
    std_error: Floats
    df: float


class Kept(TypedDict):
    """The coefficients of the models in `results_`, or the smaller factor that they follow from."""

    is_single: Flags  # per term, whether it has just one coefficient
    values: Packed  # models × those terms, or else a least-squares factor ...
    units: Floats | None  # ... with what turns its slopes into the data's units ...
    owner: Ints | None  # ... and each column's term


class Facts(TypedDict):
    """What reports need beyond the public attributes."""

    criterion: str
    n: float
    k: int
    status: str
    families: list[str]
    weights: str | None  # "exact", "sampled" or "kept"
    is_complete: bool
    n_contiguous: int  # the rows of `results_` before `per_size` skips a model
    has_every_size: bool
    n_weighed: int | None
    n_listed: int | None
    rules: tuple[Any, ...]
    all_are_candidates: bool
    dispersions: dict[str, float]
    deviations: Floats | None  # per entry of `coef_names_`; 1 for a level
    ambiguous: list[int]  # the entries whose averages mix different meanings
    notes: list[str]


class _Always(TypedDict):
    n_features_in_: int
    support_: Flags
    term_names_: Objects
    best_terms_: tuple[str, ...]
    family_: str
    aic_: float
    criterion_value_: float
    log_likelihood_: float
    is_optimal_: bool
    optimality_gap_: float
    max_features_: int
    results_: Columns
    coef_: Floats
    intercept_: float | Floats
    coef_names_: Objects
    importance_: Floats
    importance_error_: Floats
    weight_error_: float
    _format_version: int
    _predictor: Predictor
    _coefficients: dict[str, Coefficients]
    _kept: Kept | None  # None if it comes from format 1, or if the time ran out
    _facts: Facts


class Fitted(_Always, total=False):
    """Each of the facts' `dispersions` is an attribute too."""

    feature_names_in_: Objects
    classes_: Objects
    thresholds_: Floats
    random_variances_: dict[str, float]
    random_effects_: dict[str, dict[Any, float]]


def pack(array: Floats, n_bytes: int = 8) -> Packed:
    """The values of a large array are rounded to `n_bytes` of their 8."""
    is_set = array != 0
    values = np.asarray(array[is_set], dtype="<f8")
    if n_bytes < 8 and len(values) > _FEW_VALUES:
        rounded = values.view("<u8") + np.uint64(1 << 8 * (8 - n_bytes) - 1)
        values = rounded.astype("<u8").view(np.uint8).reshape(-1, 8)[:, -n_bytes:]
    return array.shape, np.packbits(is_set).tobytes(), values.tobytes()


def unpack(packed: Packed) -> Floats:
    shape, bits, leading = packed
    array = np.zeros(shape)
    is_set = np.unpackbits(np.frombuffer(bits, np.uint8), count=array.size).view(bool)
    if count := np.count_nonzero(is_set):
        whole = np.zeros((count, 8), dtype=np.uint8)
        whole[:, -(len(leading) // count) :] = np.frombuffer(leading, np.uint8).reshape(count, -1)
        array[is_set.reshape(shape)] = whole.view("<f8")[:, 0]
    return array


def needs_refit(what: str) -> ValueError:
    return ValueError(f"{what} needs more than sk-aic 0.1 stored in this selector. Fit it again.")
