"""Repeats the whole selection on resamples of the rows."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_random_state

from sk_aic._control import Control, warn
from sk_aic._design.dataset import read_dataset
from sk_aic._design.resampling import Source, source_of
from sk_aic._options import Options, check_count, check_jobs, read_options
from sk_aic._results.build import INTERCEPT, in_data_units
from sk_aic._selector import AICSubsetSelector
from sk_aic._stages.run import Run, run
from sk_aic._types import Columns, Flags, Floats, Ints

_PERCENTILES = (50.0, 2.5, 97.5)
_ROUNDS = 20  # between which progress is shown


class Winner(NamedTuple):
    members: Flags
    coef: Floats  # linear predictors × (intercept, design columns)
    is_proved: bool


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
            `terms` and `frequency`, commonest first.
        coefficients : dict of ndarray
            `name`, `median`, and the 95% percentile interval `lower` to `upper`. A term that was
            not selected counts as 0.
        n_resamples, n_failed, n_unproved : int
            Shares are of the resamples that did not fail.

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
            f"selector must be an AICSubsetSelector, not {type(selector).__name__}. In a Pipeline, pass that step with its transformed X."
        )
    check_count(n_resamples, "n_resamples")
    check_jobs(n_jobs)
    options = replace(
        read_options(vars(selector)),
        n_models=1,
        max_delta=np.inf,
        per_size=False,
        compute_weights=False,
        average=False,
    )
    source = source_of(read_dataset(options, X, y, sample_weight), options.intercept)
    seeds = check_random_state(random_state).randint(2**31, size=n_resamples)
    outcomes = _select_in_rounds(options, source, seeds, Control(np.inf, n_jobs, verbose))
    winners = [outcome for outcome in outcomes if isinstance(outcome, Winner)]
    n_unproved = sum(not winner.is_proved for winner in winners)
    _report([outcome for outcome in outcomes if isinstance(outcome, str)], n_unproved, n_resamples)
    names, members = (
        source.data.candidates.terms.names,
        np.array([winner.members for winner in winners]),
    )
    return Bunch(
        term_names=np.array(names, dtype=object),
        inclusion_frequency=members.mean(axis=0),
        models=_model_frequencies(names, members),
        coefficients=_percentiles(options, source, np.array([winner.coef for winner in winners])),
        n_resamples=n_resamples,
        n_failed=n_resamples - len(winners),
        n_unproved=n_unproved,
    )


def _select_in_rounds(
    options: Options, source: Source, seeds: Ints, control: Control
) -> list[Winner | str]:
    outcomes, n_workers = list[Winner | str](), control.n_workers
    n_rounds = _ROUNDS if control.shows_progress else 1
    try:
        with control.workers(threads=False) as run_tasks:
            for own in np.array_split(seeds, min(n_rounds, -(-len(seeds) // n_workers))):
                shares = filter(
                    len,
                    np.array_split(
                        own, n_workers if n_rounds > 1 or n_workers == 1 else 4 * n_workers
                    ),
                )
                for part in run_tasks(
                    [partial(_select_each, options, source, share) for share in shares]
                ):
                    outcomes += part
                control.report("resampling", len(outcomes) / len(seeds))
    finally:
        control.close()
    return outcomes


def _select_each(options: Options, source: Source, seeds: Ints) -> list[Winner | str]:
    """A resample that fails gives its reason."""
    outcomes: list[Winner | str] = []
    for seed in seeds:
        try:
            data = source.resample(options, np.random.default_rng(seed))
            outcomes.append(_winner(run(options, data, Control(options.max_time, 1, 0)), source))
        except ValueError as error:
            outcomes.append(str(error))
    return outcomes


def _winner(finished: Run, source: Source) -> Winner:
    """A coefficient that the resample cannot estimate is NaN, as is one against a lost reference."""
    fitter, members = finished.fitter, finished.ranked.selected.members
    coef = in_data_units(finished, fitter.estimate(members)[1].coef[0])
    if fitter.geometry.n_columns < len(source.estimable):
        matrix, is_fitted = (
            finished.data.design.rows.read(slice(None)),
            np.isin(source.estimable, fitter.geometry.columns),
        )
        for term in members[0].nonzero()[0]:
            own = finished.data.design.term_columns[term]
            lost = np.intersect1d(own, source.estimable[~is_fitted])
            coef[:, 1 + lost] = np.nan
            if matrix[:, lost].any():
                coef[:, [0, *np.add(own, 1)]] = np.nan
    return Winner(members[0], coef, finished.is_proved)


def _report(failures: list[str], n_unproved: int, n_resamples: int) -> None:
    if failures:
        message = f"{len(failures)} of {n_resamples} resamples failed. The commonest reason: {Counter(failures).most_common(1)[0][0]}"
        if len(failures) == n_resamples:
            raise ValueError(message)
        warn(UserWarning(message))
    if n_unproved:
        warn(
            ConvergenceWarning(
                f"The minimum is not proved in {n_unproved} of {n_resamples} resamples. Their best models were counted. Raise max_time."
            )
        )


def _model_frequencies(names: list[str], members: Flags) -> Columns:
    subsets, counts = zip(
        *Counter(tuple(compress(names, row)) for row in members).most_common(), strict=True
    )
    return {
        "terms": np.fromiter(subsets, dtype=object),
        "frequency": np.array(counts) / len(members),
    }


def _percentiles(options: Options, source: Source, coef: Floats) -> Columns:
    data = source.data
    shown = [-1] * (
        options.intercept and data.families[0].has_intercept
    ) + source.estimable.tolist()
    names, values = (
        np.array([*data.design.column_names, INTERCEPT], dtype=object)[shown],
        coef[:, :, np.add(shown, 1).astype(int)],
    )
    values = values.reshape(len(coef), -1)
    is_known, percentiles = (
        ~np.isnan(values).all(axis=0),
        np.full((len(_PERCENTILES), values.shape[1]), np.nan),
    )
    percentiles[:, is_known] = np.nanpercentile(values[:, is_known], _PERCENTILES, axis=0)
    table = {
        "name": np.tile(names, coef.shape[1]),
        **dict(zip(("median", "lower", "upper"), percentiles, strict=True)),
    }
    if coef.shape[1] > 1 and data.response.classes is not None:
        table["class"] = np.repeat(data.response.classes[1:], len(names))
    return table
