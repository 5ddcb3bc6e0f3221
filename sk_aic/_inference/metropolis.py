"""Chains that move by real fits, where no quadratic resembles the likelihood: under separation.

They step together, so that each step is one batch of fits. The share of the late draws that hit
a model met early, whose weight is known, gives the total weight.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from sk_aic._control import Clock, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._inference.chains import N_CHAINS, WANTED_ERROR, Draws, standard_error
from sk_aic._inference.modes import Modes
from sk_aic._inference.sums import log_sum_exp
from sk_aic._subsets.rules import OPEN, allows
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats

_N_DRAWS = 32  # a chain
_FEWEST_STEPS, _MOST_STEPS = 96, 3000
_EARLY = 3  # one step in so many, from the start, gives no draws


class Step(NamedTuple):
    members: Flags  # a row per chain
    scores: Floats
    n_met: int


class Walkers:
    def __init__(self, fitter: Fitter, space: Space, modes: Modes, seed: int, clock: Clock) -> None:
        self.fitter, self.space, self.jumps, self.clock = fitter, space, modes.jumps, clock
        self.rng, self.free = np.random.default_rng(seed), np.flatnonzero(space.rules.root == OPEN)
        self.met: dict[bytes, float] = {}  # scores, in the order they were fitted
        scores = self._scores(modes.subsets)
        starts = np.resize(np.flatnonzero(scores < np.inf), N_CHAINS)
        self.members, self.scores = modes.subsets[starts], scores[starts]

    def run(self, n_fits: float) -> list[Draws]:
        """Until the error is small, or that many models have been fitted."""
        path: list[Step] = []
        try:
            while len(path) < _MOST_STEPS and not (path and self._is_enough(path, n_fits)):
                for _ in range(_FEWEST_STEPS):
                    self._step()
                    path.append(Step(self.members, self.scores, len(self.met)))
                    self.clock.check()
        except OutOfTime:
            if len(path) < _FEWEST_STEPS:
                raise
        return self._draws(path)

    def _is_enough(self, path: list[Step], n_fits: float) -> bool:
        shares = np.mean([step.members for step in path[len(path) // _EARLY :]], axis=0)
        return len(self.met) >= n_fits or standard_error(shares).max() <= WANTED_ERROR

    def _draws(self, path: list[Step]) -> list[Draws]:
        first = len(path) // _EARLY
        early, late = dict(islice(self.met.items(), path[first - 1].n_met)), path[first:]
        log_known = log_sum_exp(-np.array([*early.values()]) / 2)
        taken, chains = np.linspace(0, len(late) - 1, _N_DRAWS).astype(int), []
        every = np.stack([step.members for step in late], axis=1)
        for members, scores in zip(every, np.array([s.scores for s in late]).T, strict=True):
            hits = np.mean([row.tobytes() in early for row in members])
            log_total = log_known - np.log(hits) if hits else np.inf
            chains.append(Draws(members[taken], scores[taken], members.mean(axis=0), log_total))
        return chains

    def _step(self) -> None:
        proposed = self.members ^ self._moves()
        scores = self._scores(proposed)
        is_taken = scores < self.scores + self.rng.exponential(2.0, N_CHAINS)
        self.members = np.where(is_taken[:, None], proposed, self.members)
        self.scores = np.where(is_taken, scores, self.scores)

    def _moves(self) -> Flags:
        """A flip, a swap or a jump. Each is as likely as its reverse."""
        moves, chains = np.zeros_like(self.members), np.arange(N_CHAINS)
        kinds, keys = self.rng.random(N_CHAINS), self.rng.random((N_CHAINS, len(self.free)))
        held, is_swap = self.members[:, self.free], kinds < 0.5
        moves[chains, self.free[keys.argmax(axis=1)]] = ~is_swap
        is_swap &= held.any(axis=1) & ~held.all(axis=1)
        for side in (held, ~held):
            moves[chains, self.free[(keys * side).argmax(axis=1)]] |= is_swap
        if len(self.jumps):
            jumping = np.flatnonzero(kinds > 0.9)
            moves[jumping] = self.jumps[self.rng.integers(len(self.jumps), size=len(jumping))]
        return moves

    def _scores(self, members: Flags) -> Floats:
        """Infinite for a subset that is no candidate."""
        new = members[np.array([row.tobytes() not in self.met for row in members])]
        new = new[allows(self.space.rules, new)]
        models = self.fitter.fit(self.space.only_firsts(new), self.clock)
        self.met.update(
            zip(map(np.ndarray.tobytes, models.members), models.score.tolist(), strict=True)
        )
        return np.array([self.met.get(row.tobytes(), np.inf) for row in members])
