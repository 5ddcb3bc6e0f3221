"""Fits a Laplace likelihood to any subset."""

from collections.abc import Iterable

import numpy as np

from sk_aic._control import NEVER, Clock
from sk_aic._fitters.base import Effects, Setting
from sk_aic._fitters.expansion import Expansion
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.mixed.laplace import ConvexLikelihood, LaplaceLikelihood, NearbyLikelihood
from sk_aic._fitters.mixed.paths import other_starts
from sk_aic._fitters.newton import Maximum, Parameters, Task, maximise
from sk_aic._fitters.standardised import Layout
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.tolerances import HUGE
from sk_aic._subsets.ranking import BOUNDARY, OK, concatenate
from sk_aic._types import Flags, Floats

_DENSE_SHARE = 8  # cells of a dense matrix, that take as much memory as the work on one row
_UNBOUNDED_ERROR = 300.0  # of a standardised coefficient, as under separation


class MixedLikelihoodFitter(MaximumLikelihood):
    likelihood: LaplaceLikelihood

    def __init__(
        self,
        geometry: Geometry,
        setting: Setting,
        likelihood: LaplaceLikelihood,
        columns: Floats,
        offset: Floats | None,
    ) -> None:
        super().__init__(geometry, setting, likelihood, columns, offset)
        self.n_levels = likelihood.groupings.n_levels

    def prepare(self, clock: Clock) -> None:
        super().prepare(clock)
        if self.full is not None and self.full.status[0] % BOUNDARY == OK:
            eta = self.whole_task.predict(self.full.coef)
            self.likelihood.landmark = self.likelihood.modes(eta, self.full.extras)

    def effects(self, members: Flags, columns: Flags) -> Effects:
        fits, design, parts = self._finished(self.candidates(members)[1], NEVER), self.design, []
        shown = np.vstack([design.columns[0], design.columns[1:][columns] / design.unit])
        for coef, extras in zip(fits.coef, self.likelihood.rounded(fits.extras), strict=True):
            modes = self.likelihood.modes(self.whole_task.predict(coef[None]), extras[None])
            parts.append(modes.precision.effects(modes.u, shown * modes.point.curvature))
        return concatenate(parts)

    def expansion(self, at: Parameters) -> Expansion:
        task = self.whole_task._replace(likelihood=ConvexLikelihood(self.likelihood))
        return Expansion.around(task, at, self.has_intercept)

    def _layouts(self, active: Flags) -> Iterable[Layout]:
        """A batch is sized as if each model had more predictors, to allow for its dense matrix."""
        groupings = self.likelihood.groupings
        dense = groupings.n_levels * groupings.n_further
        return self.design.layouts(active, 1 + dense // (_DENSE_SHARE * self.n_rows))

    def _find_highest(
        self, task: Task, fit: Maximum, safe: Floats, clock: Clock, is_full: bool
    ) -> None:
        likelihood = self.likelihood
        for models, start in other_starts(task, likelihood, fit, clock):
            if len(models):
                fallback = start._replace(coef=safe[models])
                rival = maximise(task.take(models), fallback, clock, start, HUGE)
                fit.improve(models, rival, likelihood.peak_margin(rival.loss))

    def _root(
        self,
        layout: Layout,
        task: Task,
        at: Parameters,
        loss: Floats,
        hessian: Floats | None = None,
    ) -> Floats:
        """With several groupings the Hessian needs differences, which fail in a diverging fit."""
        nearby = NearbyLikelihood(self.likelihood, task.predict(at.coef), at.extras)
        task = task._replace(likelihood=nearby)
        nearby.has_exact_hessian = True
        root = super()._root(layout, task, at, loss)
        if self.likelihood.groupings.n_further == 0:
            return root
        nearby.has_exact_hessian = False
        is_bounded = np.abs(root).max(axis=(1, 2), keepdims=True) < _UNBOUNDED_ERROR
        return np.where(is_bounded, super()._root(layout, task, at, loss), root)
