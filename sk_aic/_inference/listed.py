"""Exact sums, by fitting each model in turn."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.base import Fitter
from sk_aic._inference.sums import Purpose, Sums, Voters, Weighed, merge, sum_models
from sk_aic._linalg.tolerances import NEGLIGIBLE_WEIGHT
from sk_aic._subsets.space import Space


def weigh_each(fitter: Fitter, space: Space, purpose: Purpose, clock: Clock) -> Weighed | None:
    parts: list[Sums] = []
    voters, count = [], 0
    for members in space.chunks(fitter.seconds_per_model, clock):
        models, estimates = fitter.estimate(members, clock)
        if len(models.k) == 0:
            continue
        count += len(models.k)
        own = Voters(models.members, -models.score / 2, estimates)
        parts = [merge(fitter.geometry, [*parts, sum_models(fitter, own, purpose)])]
        if purpose.predicts:
            least = parts[0].log_weight + np.log(NEGLIGIBLE_WEIGHT / space.size)
            voters.append(own.take(own.log_weights > least))
    return Weighed(parts[0], Voters.joined(voters) if voters else None, count) if parts else None
