"""Independent Gibbs chains on a least-squares problem, and the total weight that they imply."""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import make_ready
from sk_aic._compiled.tableau import TableauProblem, allocate_tableau
from sk_aic._control import Control
from sk_aic._inference.gibbs import Walker, run_chain
from sk_aic._inference.modes import Modes
from sk_aic._inference.sums import log_sum_exp
from sk_aic._linalg.dependence import unique_rows
from sk_aic._linalg.tolerances import WELL_CONDITIONED
from sk_aic._search.heuristics import Descent
from sk_aic._subsets.rules import KEPT, OPEN, Rules, states_of
from sk_aic._types import Flags, Floats, Ints, States

N_CHAINS = 32  # at least, if the time allows
WANTED_ERROR = 0.005  # of every importance; sampling stops there, or when its budget is spent

_LARGEST_ERROR = 0.1  # relative; past it, a few lucky draws decide an estimate of the total
_FEWEST_RECAPTURES = 100  # with fewer, their spread says little
_UNLIKELY = 12.0  # a score this far above the best
_STAGE_THINNING, _STAGE_SHARE = 4, 0.2


class Draws(NamedTuple):
    members: Flags
    scores: Floats
    inclusion: Floats  # per term, the mean of its conditional probabilities
    log_total: float  # by Chib's method; infinite if no draw could reach the anchor


class Sampler:
    def __init__(
        self, problem: TableauProblem, rules: Rules, modes: Modes, seed: int, control: Control
    ) -> None:
        self.tableau, self.rules, self.control = allocate_tableau(problem), rules, control
        self.starts, self.jumps = states_of(modes.subsets), modes.jumps
        self.anchor, self.n_chains, self.seeds = self.starts[0], 0, np.random.default_rng(seed)
        with control.paused():
            make_ready(run_chain, lambda: (self.tableau, rules, self._chain(self.anchor, 0, 1, 0)))
        self.descent = Descent(problem, rules, control)
        self.best_score = self.descent.at(modes.subsets[0]).score
        if (self.descent.tableau.state != self.anchor).any():
            raise ValueError(
                "There are too many candidates for exact weights, and the columns are too nearly "
                "collinear to sample them. Remove near copies, narrow the search with "
                'max_features or groups, or pass weights_over="kept".'
            )
        self.anchor = states_of(self._steady(modes.subsets[0]))

    def _steady(self, best: Flags) -> Flags:
        """Chib's method takes any likely subset as its anchor, and needs an accurate one."""
        here, tableau = self.descent.at(best), self.descent.tableau
        while rank := tableau.totals[0]["rank"]:
            inflation = tableau.inverse.diagonal()[:rank]
            column = tableau.columns[inflation.argmax()]
            term = tableau.problem.starts.searchsorted(column, side="right") - 1
            if inflation.max() < WELL_CONDITIONED or here.flips[term] > self.best_score + _UNLIKELY:
                break
            here = self.descent.at(here.members & (np.arange(len(best)) != term))
        return here.members

    def scores(self, members: Flags) -> Floats:
        return np.array([self.descent.at(subset).score for subset in members])

    def draw(self, n_draws: int, thinning: int, narrower: Rules | None = None) -> Draws:
        """Chains start at each mode in turn, so that one they cannot leave shows as an error."""
        start = self.anchor if narrower else self.starts[self.n_chains % len(self.starts)]
        chain = self._chain(start, n_draws, thinning, int(self.seeds.integers(2**63)))
        self.n_chains += 1
        log_total = run_chain(self.tableau, narrower or self.rules, chain)
        return Draws(chain.draws == KEPT, chain.scores, chain.inclusion, log_total)

    def log_total(self, chains: list[Draws]) -> tuple[float, float]:
        """`log Σ exp(−score / 2)`, and its standard error.

        Where the draws seldom reach the anchor, as under tight limits on size, some terms are
        fixed as the anchor has them. The total is then that of the narrower set, divided by the
        share of the draws that fell in it.
        """
        root, log_share, variance = self.rules.root.copy(), 0.0, 0.0
        n_draws = len(chains[0].scores)
        while True:
            estimates = pooled_total(chains), _recaptured_total(chains, self.best_score)
            log_total, error = min(estimates, key=lambda estimate: estimate[1])
            # With few draws, more stages would add more error than they remove.
            if error <= _LARGEST_ERROR * max(64 / n_draws, 1.0) ** 0.5:
                return log_total - log_share, float(np.sqrt(variance + error**2))
            terms, shares = self._narrow(chains, np.flatnonzero(root == OPEN))
            root[terms] = self.anchor[terms]
            log_share += np.log(shares.mean())
            variance += float(standard_error(shares / shares.mean())) ** 2
            chains = []
            for _ in range(N_CHAINS):
                self.control.check()
                chains.append(self.draw(n_draws, _STAGE_THINNING, self.rules._replace(root=root)))

    def _chain(self, start: States, n_draws: int, thinning: int, seed: int) -> Walker:
        draws = np.empty((n_draws, len(start)), dtype=np.int8)
        dice = np.array([seed], dtype=np.uint64)
        return Walker(
            self.anchor,
            start,
            self.jumps,
            thinning,
            dice,
            start.copy(),
            draws,
            np.empty(n_draws),
            np.zeros(len(start)),
        )

    def _narrow(self, chains: list[Draws], free: Ints) -> tuple[Ints, Floats]:
        """The terms to fix next, and per chain the share of draws that agree on all of them.

        The chains that choose the terms are left out of the shares, which they would inflate.
        """
        agrees = np.array([chain.members == (self.anchor == KEPT) for chain in chains])[:, :, free]
        n_pilots = len(chains) // 4
        order = np.argsort(-agrees[:n_pilots].mean(axis=(0, 1)), kind="stable")
        shares = np.logical_and.accumulate(agrees[:, :, order], axis=2).mean(axis=1)
        count = max(1, int(np.count_nonzero(shares[:n_pilots].mean(axis=0) >= _STAGE_SHARE)))
        return free[order[:count]], shares[n_pilots:, count - 1]


def standard_error(values: Floats) -> Floats:
    """Of the mean over the chains."""
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def pooled_total(chains: list[Draws]) -> tuple[float, float]:
    """Each chain's estimate of the anchor's share is unbiased, so those are what is averaged."""
    log_totals = np.array([chain.log_total for chain in chains])
    if log_totals.min() == np.inf:
        return np.inf, np.inf
    shares = np.exp(log_totals.min() - log_totals)
    return log_totals.min() - np.log(shares.mean()), float(standard_error(shares / shares.mean()))


def _recaptured_total(chains: list[Draws], best_score: float) -> tuple[float, float]:
    """The weight of the subsets that some chains drew, over the share of the others' draws that
    are among those. It is the better estimate where few subsets hold much of the weight."""
    marking, others = chains[: len(chains) // 2], chains[len(chains) // 2 :]
    first, which = unique_rows(np.vstack([chain.members for chain in chains]))
    scores = np.concatenate([chain.scores for chain in marking])
    is_marked = first < len(scores)
    # One score that rounding has ruined would outweigh all others.
    is_marked[is_marked] = scores[first[is_marked]] > best_score - 1
    hits = is_marked[which[len(scores) :]].reshape(len(others), -1)
    if hits.sum() < _FEWEST_RECAPTURES:
        return np.inf, np.inf
    log_total = log_sum_exp(-scores[first[is_marked]] / 2) - np.log(hits.mean())
    return log_total, float(standard_error(hits.mean(axis=1) / hits.mean()))
