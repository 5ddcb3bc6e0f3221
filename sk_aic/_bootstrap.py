"""Repeats the whole selection on resamples of the rows, and tabulates what it chose."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_random_state

from sk_aic._control import Control, one_blas_thread, warn
from sk_aic._design.dataset import Dataset, read_dataset
from sk_aic._design.resampling import source_of
from sk_aic._options import check_count, check_jobs, read_options
from sk_aic._results.build import INTERCEPT
from sk_aic._selector import AICSubsetSelector
from sk_aic._stages.prepare import prepare
from sk_aic._stages.repeat import Repeater, Winner
from sk_aic._types import Columns, Ints

_PERCENTILES = {"median": 50.0, "lower": 2.5, "upper": 97.5}
_ROUNDS = 20  # between which progress is shown
_TASKS_PER_WORKER = 4  # in a single round, so that a slow resample leaves no worker idle for long


def bootstrap_selection(
    selector: AICSubsetSelector,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    n_resamples: int = 200,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> Bunch:
    """Repeat the selection on resamples of the rows, to see how stable it is.

    With `random_intercepts`, whole groups are resampled.

    Parameters
    ----------
    selector : AICSubsetSelector
        Fitted or not; it is left as it is. Its `max_time` holds for each resample.
    X, y, sample_weight
        As in `AICSubsetSelector.fit`.
    n_resamples : int, default=200
    n_jobs : int, default=None
        The number of joblib workers. The result does not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds the resamples.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    result : Bunch
        term_names, inclusion_frequency : ndarray
            The share of the resamples that select each term.
        models : dict of ndarray
            `terms` and `frequency`, commonest first; with several families, `family` too.
        coefficients : dict of ndarray
            `name`, `median`, and the 95% percentile interval `lower` to `upper`. A term that was
            not selected counts as 0. A resample that lacks a level has no say in the coefficients
            that depend on that level.
        n_resamples, n_failed, n_unproved : int
            Shares are of the resamples that did not fail. An unproved one counts with the best
            model that it found. Either kind gives a warning.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> result = bootstrap_selection(AICSubsetSelector(), X, y, random_state=0)
    >>> result.term_names[result.inclusion_frequency > 0.9].tolist()
    ['sex', 'bmi', 'bp', 's5']
    """
    if not isinstance(selector, AICSubsetSelector):
        raise TypeError(
            f"selector must be an AICSubsetSelector, not {type(selector).__name__}. In a Pipeline, "
            "pass that step with its transformed X."
        )
    check_count(n_resamples, "n_resamples")
    check_jobs(n_jobs)
    seeds = check_random_state(random_state).randint(2**62, size=n_resamples, dtype=np.int64)
    repeater = _repeater(selector, X, y, sample_weight)
    outcomes = _select_in_rounds(repeater, seeds, Control(np.inf, n_jobs, verbose))
    winners = [outcome for outcome in outcomes if isinstance(outcome, Winner)]
    _report(winners, [outcome for outcome in outcomes if isinstance(outcome, str)])
    data = repeater.source.data
    return Bunch(
        term_names=np.array(data.candidates.terms.names, dtype=object),
        inclusion_frequency=np.mean([winner.members for winner in winners], axis=0),
        models=_model_frequencies(data, winners),
        coefficients=_percentiles(repeater, winners),
        n_resamples=n_resamples,
        n_failed=n_resamples - len(winners),
        n_unproved=sum(not winner.is_proved for winner in winners),
    )


def _repeater(selector: AICSubsetSelector, X: Any, y: Any, sample_weight: Any) -> Repeater:
    """Input that `fit` would refuse is refused here, once."""
    options = read_options(vars(selector))
    source = source_of(read_dataset(options, X, y, sample_weight))
    # Only the winner is wanted. The groups have been read, and may not pickle.
    options = replace(options, n_models=1, max_delta=np.inf, per_size=False, groups=None)
    options = replace(options, compute_weights=False, average=False)
    with one_blas_thread():
        return Repeater(options, source, prepare(options, source.data, Control(np.inf, 1, 0)))


def _select_in_rounds(repeater: Repeater, seeds: Ints, control: Control) -> list[Winner | str]:
    outcomes, n_workers = list[Winner | str](), control.n_workers
    n_rounds = _ROUNDS if control.shows_progress else 1
    n_tasks = n_workers * (_TASKS_PER_WORKER if n_rounds == 1 < n_workers else 1)
    try:
        with control.workers(threads=False) as run_tasks:
            control.report("resampling", 0.0)
            for own in np.array_split(seeds, min(n_rounds, -(-len(seeds) // n_workers))):
                shares = np.array_split(own, min(n_tasks, len(own)))
                for part in run_tasks([partial(repeater.select, share) for share in shares]):
                    outcomes += part
                control.report("resampling", len(outcomes) / len(seeds))
    finally:
        control.close()
    return outcomes


def _report(winners: list[Winner], failures: list[str]) -> None:
    total = len(winners) + len(failures)
    if failures:
        message = f"{len(failures)} of {total} resamples failed"
        reason = f"The commonest reason: {Counter(failures).most_common(1)[0][0]}"
        if not winners:
            raise ValueError(f"{message}. {reason}")
        warn(UserWarning(f"{message}, and the result is of the others. {reason}"))
    if n_unproved := sum(not winner.is_proved for winner in winners):
        n_stopped = sum(winner.timed_out for winner in winners)
        cause = (
            f"max_time stopped {n_stopped} of them: raise it."
            if n_stopped
            else "They stopped within tol, or some of their fits did not converge."
        )
        message = f"The minimum is not proved in {n_unproved} of {total} resamples"
        warn(ConvergenceWarning(f"{message}, whose best models were counted. {cause}"))


def _model_frequencies(data: Dataset, winners: list[Winner]) -> Columns:
    names = data.candidates.terms.names
    counter = Counter((tuple(compress(names, w.members.tolist())), w.family) for w in winners)
    models, counts = zip(*counter.most_common(), strict=True)
    table: Columns = {"terms": np.fromiter((terms for terms, _ in models), dtype=object)}
    if len(data.families) > 1:
        table["family"] = np.array([data.families[own].name for _, own in models], dtype=object)
    return table | {"frequency": np.array(counts) / len(winners)}


def _percentiles(repeater: Repeater, winners: list[Winner]) -> Columns:
    """Links set the scale of coefficients, so only the one that wins most often is counted."""
    data = repeater.source.data
    links = [data.families[winner.family].link for winner in winners]
    commonest = Counter(links).most_common(1)[0][0]
    coef = np.array([w.coef for w, link in zip(winners, links, strict=True) if link == commonest])
    shown = 1 + np.sort(repeater.geometry.columns)
    if repeater.options.intercept and data.families[0].has_intercept:
        shown = np.append(0, shown)
    names = np.array([INTERCEPT, *data.design.column_names], dtype=object)[shown]
    values = coef[:, :, shown].reshape(len(coef), -1)
    is_known = ~np.isnan(values).all(axis=0)
    percentiles = np.full((len(_PERCENTILES), len(is_known)), np.nan)
    percentiles[:, is_known] = np.nanpercentile(values[:, is_known], [*_PERCENTILES.values()], 0)
    table = {"name": np.tile(names, coef.shape[1])}
    table |= zip(_PERCENTILES, percentiles, strict=True)
    if coef.shape[1] > 1 and data.response.classes is not None:
        table["class"] = np.repeat(data.response.classes[1:], len(names))
    return table
