"""From a dataset to what a search needs: a fitter for each family, and the candidates."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from sk_aic._control import Control
from sk_aic._design import constraints
from sk_aic._design.dataset import Dataset
from sk_aic._fitters.base import Fitter
from sk_aic._limits import MAX_REFITS
from sk_aic._linalg.reduction import row_spans
from sk_aic._linalg.tolerances import NEARLY_SINGULAR
from sk_aic._options import Options
from sk_aic._plan import make_fitter
from sk_aic._subsets.distinct import Aliases, first_among
from sk_aic._subsets.rules import KEPT, Rules
from sk_aic._subsets.space import Space
from sk_aic._words import listing


class Problem(NamedTuple):
    fitters: list[Fitter]
    space: Space
    is_capped: bool  # whether the size was limited because the largest model fits any y


def prepare(options: Options, data: Dataset, control: Control) -> Problem:
    fitters = [
        make_fitter(options, data, position, control) for position in range(len(data.families))
    ]
    geometry, (terms, _, rules, listed) = fitters[0].geometry, data.candidates
    rules = constraints.drop_uninformative(rules, geometry.widths, terms.names)
    is_capped = options.max_features is None and listed is None and _is_saturated(fitters[0], data)
    if is_capped:
        rules = _cap_size(rules, fitters[0])
    _check_forced(fitters[0], rules, terms.names)
    space = Space(rules, listed)
    if options.refits:  # a penalised fit tells apart subsets that span the same columns
        _check_refits(options, data, space)
    elif geometry.clusters and listed is None:
        space = Space(rules, None, Aliases(geometry, rules))
    elif geometry.clusters and listed is not None:
        space = Space(rules, listed[first_among(geometry, listed)])
    return Problem(fitters, space, is_capped)


def _is_saturated(fitter: Fitter, data: Dataset) -> bool:
    """Whether the largest model would fit any y. Repeating a row does not change that."""
    rows, geometry = data.design.rows, fitter.geometry
    if geometry.condition < NEARLY_SINGULAR and geometry.n_columns + 1 < rows.n_rows:
        return False
    rank, seen = geometry.basis.sum() + fitter.setting.intercept, set[bytes]()
    for span in row_spans(rows.n_rows, len(rows.epsilon)):
        for row in np.column_stack([rows.read(span), data.response.values[span]]) + 0.0:
            seen.add(row.tobytes())
            if len(seen) > rank:
                return False
    # Few distinct rows among many, as in a table of counts, still leave room to compare models.
    return bool(rank >= data.weights.repeats.sum() or geometry.n_columns >= 2 * rank > 4)


def _cap_size(rules: Rules, fitter: Fitter) -> Rules:
    rank = fitter.geometry.basis.sum() + fitter.setting.intercept
    n_forced = int(np.count_nonzero(rules.root == KEPT))
    cap = max(int(rank / np.log(max(rank, 2))), rules.min_size, n_forced)
    return constraints.settled(rules._replace(max_size=min(cap, rules.max_size)), "the rules")


def _check_forced(fitter: Fitter, rules: Rules, names: list[str]) -> None:
    if fitter.geometry.is_independent:
        return
    forced = rules.root == KEPT
    if forced.any() and not fitter.geometry.active_columns(forced[None])[1][0]:
        culprits = [names[term] for term in np.flatnonzero(forced & fitter.geometry.entangled)]
        raise ValueError(
            f"always_include or min_features forces in terms that are linearly dependent, among "
            f"{listing(culprits)}. Leave one of them out."
        )


def _check_refits(options: Options, data: Dataset, space: Space) -> None:
    if space.size > MAX_REFITS:
        raise ValueError(
            f"estimator={options.estimator!r} must be fitted on each of {space.size:,.0f} subsets, "
            f"and the limit is {MAX_REFITS:,}. Lower max_features, or use LinearRegression(), "
            "which needs no refits."
        )
    if data.weights.are_given and not has_fit_parameter(options.estimator, "sample_weight"):
        raise ValueError(
            f"sample_weight was passed, but estimator={options.estimator!r} takes none."
        )
