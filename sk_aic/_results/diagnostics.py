"""What the user should be told about a finished fit: one warning for each cause."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sk_aic._analysis import Analysis
from sk_aic._design.coding import listing
from sk_aic._problem import Problem
from sk_aic._subsets.ranking import EXACT_FIT, SEPARATION


def diagnose(selector: Any, problem: Problem, analysis: Analysis) -> Iterator[Warning]:
    yield from _about_the_search(selector, analysis)
    yield from _about_the_model(selector, problem, analysis)
    if problem.response.has_fractional_counts:
        yield UserWarning(
            "y holds fractional counts, which have no Poisson likelihood, so the AIC depends on "
            "the units of y. For rates, pass the counts and the log exposure as offset."
        )
    listed = problem.space.listed
    if listed is not None and analysis.is_finished:
        fitted = {row.tobytes() for row in problem.scorers[0].candidates(listed)[0]}
        skipped = [
            tuple(selector.term_names_[row]) for row in listed if row.tobytes() not in fitted
        ]
        if skipped:
            yield UserWarning(
                f"candidates holds subsets that were left out, because a term in them is redundant "
                f"or they have too few rows: {listing(skipped, 5)}."
            )


def _about_the_search(selector: Any, analysis: Analysis) -> Iterator[Warning]:
    lost = ""
    if analysis.weights_timed_out:
        lost = " The Akaike weights were not computed"
        lost += ", so predict uses the best model alone." if selector.average else "."
    if not analysis.is_finished:
        yield ConvergenceWarning(
            f"The search stopped at max_time={selector.max_time} seconds. The minimum may lie up "
            f"to {analysis.gap:.3g} below the best model found, and results_ may miss some "
            f"models.{lost} Raise max_time or n_jobs, or narrow the search with max_features, "
            "groups or n_models=1."
        )
    elif lost:
        yield ConvergenceWarning(
            f"max_time={selector.max_time} seconds ran out.{lost} Raise max_time."
        )
    if not analysis.ranking.all_converged:
        yield ConvergenceWarning(
            "Some fits did not converge, so their scores may be too high and the minimum is not "
            "proved. See results_['status'], and look for extreme values in X, y or the offset."
        )


def _about_the_model(selector: Any, problem: Problem, analysis: Analysis) -> Iterator[Warning]:
    status, k, n = analysis.selected.status[0], analysis.selected.k[0], problem.scorers[0].setting.n
    if problem.is_capped:
        yield UserWarning(
            "The model with every term has no residual degree of freedom, so it would fit any y. "
            f"Sizes were capped at {selector.max_features_} terms. Set max_features yourself to "
            'choose the cap; criterion="ebic" is made for this many columns.'
        )
    elif selector.criterion == "aic" and k >= n / 2 and status != EXACT_FIT:
        yield UserWarning(
            f"The selected model has k={k} parameters for n={n:g} rows, where AIC is badly biased "
            'towards large models. Pass criterion="aicc".'
        )
    if status == EXACT_FIT and not selector.best_terms_:
        yield UserWarning("y is constant, so the intercept alone fits it exactly.")
    elif status == EXACT_FIT:
        yield UserWarning(
            f"y is fitted exactly by {listing(selector.best_terms_)}, so its likelihood is "
            "infinite. The smallest exact model was selected. Check that X does not leak y."
        )
    if status == SEPARATION:
        best = selector._coefficients["best"]
        unbounded = best["name"][~np.isfinite(best["std_error"]).all(axis=0)]
        names = [name for name in unbounded if name != "(Intercept)"] or selector.best_terms_
        yield UserWarning(
            f"Separation: some rows are predicted perfectly by {listing(names)}, so the "
            "likelihood has no maximum. The model is scored at its supremum; those coefficients "
            "are arbitrary, and their standard errors infinite. "
            "Merge rare levels, or leave the column out."
        )
