"""Chains that move by real fits, where no quadratic resembles the likelihood: under separation.

They step together, so that each step is one batch of fits. The share of the late draws that hit
a model met early, whose weight is known, gives the total weight.
"""

import numpy as np

from sk_aic._control import Clock, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._inference.chains import N_CHAINS, Draws
from sk_aic._inference.modes import Modes
from sk_aic._inference.sums import log_sum_exp
from sk_aic._subsets.rules import OPEN, allows
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats

_N_DRAWS = 32  # a chain
_FEWEST_STEPS = 3 * _N_DRAWS


class Walkers:
    def __init__(self, fitter: Fitter, space: Space, modes: Modes, seed: int, clock: Clock) -> None:
        self.fitter, self.space, self.jumps, self.clock = fitter, space, modes.jumps, clock
        self.rng, self.free = np.random.default_rng(seed), np.flatnonzero(space.rules.root == OPEN)
        self.met: dict[bytes, float] = {}  # scores, in the order they were fitted
        scores = self._scores(modes.subsets)
        starts = np.resize(np.flatnonzero(scores < np.inf), N_CHAINS)
        self.members, self.scores = modes.subsets[starts], scores[starts]

    def run(self, n_steps: int) -> list[Draws]:
        path, scores, n_met = [], [], []
        try:
            for _ in range(max(n_steps, _FEWEST_STEPS)):
                self._step()
                path.append(self.members), scores.append(self.scores), n_met.append(len(self.met))
        except OutOfTime:
            if len(path) < _FEWEST_STEPS:
                raise
        first = len(path) // 3
        early = dict(list(self.met.items())[: n_met[first - 1]])
        log_known = log_sum_exp(-np.array([*early.values()]) / 2)
        steps, chains = np.linspace(0, len(path) - first - 1, _N_DRAWS).astype(int), []
        for members, own in zip(
            np.stack(path[first:], axis=1), np.array(scores[first:]).T, strict=True
        ):
            hits = np.mean([row.tobytes() in early for row in members])
            log_total = log_known - np.log(hits) if hits else np.inf
            chains.append(Draws(members[steps], own[steps], members.mean(axis=0), log_total))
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
        models = self.fitter.fit(new[(self.space.firsts(new) == new).all(axis=1)], self.clock)
        self.met.update(
            zip(map(np.ndarray.tobytes, models.members), models.score.tolist(), strict=True)
        )
        return np.array([self.met.get(row.tobytes(), np.inf) for row in members])
