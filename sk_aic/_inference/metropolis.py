"""Chains that move by real fits, where no quadratic resembles the likelihood: under separation.

They step together, so that each step is one batch of fits. For each chain, sums over the models
that the others have met are exact. Its draws tell what share of the weight those hold, and sample
the rest.
"""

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
_WARM_UP = 3  # one step in so many, from the start, gives no draws
_STEPS_PER_TERM = 10  # with fewer, chains are so near their starts that errors mislead
_FEWEST_STEPS, _MOST_STEPS = 200, 3000
_SEVERAL = -1


class Step(NamedTuple):
    members: Flags  # a row per chain
    scores: Floats


def fewest_steps(space: Space) -> int:
    return max(_FEWEST_STEPS, _STEPS_PER_TERM * space.n_free)


class Walkers:
    def __init__(self, fitter: Fitter, space: Space, modes: Modes, seed: int, clock: Clock) -> None:
        self.fitter, self.space, self.jumps, self.clock = fitter, space, modes.jumps, clock
        self.rng, self.free = np.random.default_rng(seed), np.flatnonzero(space.rules.root == OPEN)
        self.met: dict[bytes, float] = {}  # scores
        scores = self._scores(modes.subsets)
        self.finders = dict.fromkeys(self.met, _SEVERAL)  # the one chain that has met each
        starts = np.resize(np.flatnonzero(scores < np.inf), N_CHAINS)
        self.members, self.scores = modes.subsets[starts], scores[starts]

    def run(self, n_fits: float) -> list[Draws]:
        """Until the error is small, or that many models have been fitted."""
        path, fewest = list[Step](), fewest_steps(self.space)
        try:
            while not (path and self._is_enough(path, n_fits)):
                for _ in range(len(path) // 4 or fewest):
                    self._step()
                    path.append(Step(self.members, self.scores))
                    self.clock.check()
        except OutOfTime:
            if len(path) < fewest:
                raise
        return self._draws(path)

    def _is_enough(self, path: list[Step], n_fits: float) -> bool:
        if len(self.met) >= n_fits or len(path) >= _MOST_STEPS:
            return True
        inclusion = np.array([draws.inclusion for draws in self._draws(path)])
        return bool(standard_error(inclusion).max() <= WANTED_ERROR)

    def _draws(self, path: list[Step]) -> list[Draws]:
        late, chains = path[len(path) // _WARM_UP :], []
        taken = np.linspace(0, len(late) - 1, _N_DRAWS).astype(int)
        subsets = np.frombuffer(b"".join(self.met), dtype=bool).reshape(len(self.met), -1)
        log_weights = -np.array([*self.met.values()]) / 2
        finders = np.array([self.finders[key] for key in self.met])
        for chain in range(N_CHAINS):
            members = np.array([step.members[chain] for step in late])
            scores = np.array([step.scores[chain] for step in late])
            known = np.where(finders == chain, -np.inf, log_weights)
            log_known = log_sum_exp(known)
            hits = np.array([self.finders[row.tobytes()] != chain for row in members])
            inclusion = np.where(hits[:, None], np.exp(known - log_known) @ subsets, members)
            log_total = log_known - np.log(hits.mean()) if hits.any() else np.inf
            chains.append(Draws(members[taken], scores[taken], inclusion.mean(axis=0), log_total))
        return chains

    def _step(self) -> None:
        proposed = self.members ^ self._moves()
        scores = self._scores(proposed)
        for chain, key in enumerate(map(np.ndarray.tobytes, proposed)):
            if self.finders.setdefault(key, chain) != chain:
                self.finders[key] = _SEVERAL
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
