"""Selects a model in each of many resamples."""

from typing import NamedTuple

import numpy as np

from sk_aic._control import Control
from sk_aic._design.resampling import Original
from sk_aic._linalg.geometry import Geometry
from sk_aic._options import Options
from sk_aic._plan import joint_enumeration, shifts_to_mean
from sk_aic._stages.prepare import Problem
from sk_aic._stages.run import Run, run
from sk_aic._types import Flags, Floats, Ints

_UNMOVED = 1e-6  # a coefficient's part in a unit vector of the null space, that is only rounding


class Winner(NamedTuple):
    members: Flags
    family: int  # its position among the families of the fit
    coef: Floats  # linear predictors × (intercept, design columns), in the data's units
    is_proved: bool = True
    timed_out: bool = False


class Repeater:
    """All that a worker needs. A resample's result depends on its seed alone."""

    def __init__(self, options: Options, source: Original, problem: Problem) -> None:
        self.options, self.source = options, source
        self.geometry: Geometry = problem.fitters[0].geometry  # of the whole data
        self.joint = joint_enumeration(options, problem.fitters, problem.space, source)

    def select(self, seeds: Ints) -> list[Winner | str]:
        """A resample that fails gives its reason."""
        if self.joint is None:
            return [self._select_alone(seed) for seed in seeds]
        return [
            self._select_alone(seed) if best is None else Winner(best[0], 0, best[1][None])
            for seed, best in zip(seeds, self.joint.solve(seeds), strict=True)
        ]

    def _select_alone(self, seed: int) -> Winner | str:
        try:
            data, whole = self.source.resample(self.options, seed), self.source.data.response
            lost = _lost_classes(whole.classes, data.response.classes)
            # Beside thresholds, slopes keep their meaning without a class.
            if lost and not data.families[0].thresholds(whole.classes):
                return f"No row of class {lost[0]!r} was drawn."
            return self._winner(run(self.options, data, Control(self.options.max_time, 1, 0)))
        except ValueError as error:
            return str(error)

    def _winner(self, finished: Run) -> Winner:
        fitter, selected, geometry = finished.fitter, finished.ranked.selected, self.geometry
        own, estimates = fitter.geometry, fitter.estimate(selected.members)[1]
        coef = own.in_data_units(estimates.coef[0], self.source.matrix.shape[1])
        if shifts_to_mean(fitter, finished.problem.fitters):
            coef[:, 0] += fitter.family.mean_shift(estimates.extras)
        active = geometry.active_columns(selected.members)[0][0]
        if n_lost := max(active.sum() - own.active_columns(selected.members)[0].sum(), 0):
            coef[:, self._undetermined(finished, active, n_lost)] = np.nan
        family, timed_out = int(selected.family[0]), finished.ranked.timed_out
        return Winner(selected.members[0], family, coef, finished.is_proved, timed_out)

    def _undetermined(self, finished: Run, active: Flags, n_lost: int) -> Ints:
        """The coefficients that can move without changing the fit, in a resample that lacks a
        level: that level's, or all that are measured against it."""
        columns, scale = self.geometry.columns[active], self.geometry.scale[:-1][active]
        matrix, places = finished.data.design.rows.read(slice(None))[:, columns], 1 + columns
        centre = matrix.mean(axis=0) * self.options.intercept
        null = np.linalg.svd(np.linalg.qr((matrix - centre) / scale, mode="r"))[2][-n_lost:]
        is_moved = np.abs(null).max(axis=0) > _UNMOVED
        shifts = null[:, is_moved] * (centre / scale)[is_moved]
        if (np.abs(shifts.sum(axis=1)) > _UNMOVED / np.sqrt(len(matrix))).any():
            return np.append(0, places[is_moved])
        return places[is_moved]


def _lost_classes(whole: np.ndarray | None, drawn: np.ndarray | None) -> list[object]:
    if whole is None or drawn is None or len(drawn) == len(whole):
        return []
    return [label for label in whole.tolist() if label not in drawn.tolist()]
