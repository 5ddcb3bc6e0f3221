"""What the user should be told about a finished fit: one warning for each cause."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sk_aic._fitters.base import Fitter
from sk_aic._results.notes import separating_terms
from sk_aic._stages.run import Run
from sk_aic._subsets.ranking import BOUNDARY, EXACT_FIT, SEPARATION
from sk_aic._types import Flags
from sk_aic._words import listing

_NEAR_COPY = 100.0  # a variance inflation factor


def diagnose(run: Run) -> Iterator[Warning]:
    yield from _about_the_search(run)
    yield from _about_the_model(run)
    if run.data.response.warning:
        yield UserWarning(run.data.response.warning)
    asked, listed = run.data.candidates.listed, run.problem.space.listed
    if asked is not None and listed is not None:
        fitted = {row.tobytes() for row in run.problem.fitters[0].candidates(listed)[0]}
        if skipped := [tuple(_names(run, row)) for row in asked if row.tobytes() not in fitted]:
            yield UserWarning(
                "candidates holds subsets that were left out, because a term in them is redundant, "
                f"they repeat another model or they have too few rows: {listing(skipped, 5)}."
            )


def _about_the_search(run: Run) -> Iterator[Warning]:
    options, ranked, lost = run.options, run.ranked, ""
    if run.weights_timed_out:
        lost = " The Akaike weights were not computed"
        lost += ", so predict uses the best model alone." if options.average else "."
        lost += ' weights_over="kept" gives them over results_, at no further cost.'
    if ranked.timed_out:
        yield ConvergenceWarning(
            f"The search stopped at max_time={options.max_time:g} seconds. The minimum may lie up "
            f"to {ranked.gap:.3g} below the best model found, and results_ may miss some "
            f"models.{_obstacles(run)}{lost} Raise max_time or n_jobs, or narrow the search with "
            "max_features, groups or n_models=1."
        )
    elif lost:
        yield ConvergenceWarning(
            f"max_time={options.max_time:g} seconds ran out.{lost} Raise max_time."
        )
    if not ranked.ranking.all_converged:
        yield ConvergenceWarning(
            "Some fits did not converge, so their scores may be too high and the minimum is not "
            "proved. See results_['status'], and look for extreme values in X, y or the offset."
        )


def _obstacles(run: Run) -> str:
    """The terms that are known to weaken bounds, of those undecided where the bound is lowest."""
    position = int(np.argmin([ending.bound for ending in run.ranked.endings]))
    fitter, is_open = run.problem.fitters[position], run.ranked.endings[position].open_terms
    if is_open is None:
        return ""
    everything, entangled = fitter.geometry.widths > 0, fitter.geometry.entangled
    causes = {
        "linearly dependent": entangled,
        "separating": fitter.diverging_terms(everything) if fitter.knows_largest else ~everything,
        "nearly collinear": _near_copies(fitter) & ~entangled,
    }
    found = [
        f"{listing(_names(run, terms & is_open))} ({cause})"
        for cause, terms in causes.items()
        if (terms & is_open).any()
    ]
    return f" The proof is held up by {'; '.join(found)}." if found else ""


def _near_copies(fitter: Fitter) -> Flags:
    geometry = fitter.geometry
    owners = geometry.owner[geometry.basis][geometry.inflation > _NEAR_COPY]
    return np.isin(np.arange(len(geometry.widths)), owners)


def _about_the_model(run: Run) -> Iterator[Warning]:
    selected, n = run.ranked.selected, run.fitter.setting.n
    status, k = selected.status[0] % BOUNDARY, selected.k[0]
    terms = _names(run, selected.members[0])
    if run.problem.is_capped:
        yield UserWarning(
            "The model with every term has no residual degree of freedom, so it would fit any y. "
            f"Sizes were capped at {run.problem.space.rules.max_size} terms. Set max_features "
            'yourself to choose the cap; criterion="ebic" is made for this many columns.'
        )
    elif run.options.criterion == "aic" and k >= n / 2 and status != EXACT_FIT:
        yield UserWarning(
            f"The selected model has k={k} parameters for n={n:g} rows, where AIC is badly biased "
            'towards large models. Pass criterion="aicc".'
        )
    if status == EXACT_FIT and not terms:
        yield UserWarning("y is constant, so the intercept alone fits it exactly.")
    elif status == EXACT_FIT:
        yield UserWarning(
            f"y is fitted exactly by {listing(terms)}, so its likelihood is "
            "infinite. The smallest exact model was selected. Check that X does not leak y."
        )
    if status == SEPARATION:
        diverging = listing(separating_terms(run, selected), None)
        yield UserWarning(
            f"Separation: some rows are predicted perfectly by {diverging}, so the "
            "likelihood has no maximum. The model is scored at its supremum, and its coefficients, "
            "errors and predictions are Firth's bias-reduced ones."
        )


def _names(run: Run, terms: Flags) -> list[str]:
    return list(compress(run.data.candidates.terms.names, terms))
