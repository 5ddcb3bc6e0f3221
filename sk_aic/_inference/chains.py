"""Independent Gibbs chains on a least-squares problem, and the total weight that they imply."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sk_aic._control import Control
from sk_aic._inference.gibbs import run_chain
from sk_aic._search.quadratic import Quadratic
from sk_aic._subsets.rules import KEPT, OPEN, Rules, states_of
from sk_aic._types import Flags, Floats, Ints

N_CHAINS = 32  # in one round

_LARGEST_ERROR = 0.1  # relative; past it, a few lucky draws decide an estimate of the total
_STAGE_DRAWS, _STAGE_THINNING, _STAGE_SHARE = 64, 4, 0.2


class Draws(NamedTuple):
    members: Flags
    scores: Floats
    inclusion: Floats  # per term, the mean of its conditional probabilities
    log_total: float  # by Chib's method; infinite if no draw could reach the anchor


class Sampler:
    def __init__(
        self, quadratic: Quadratic, rules: Rules, anchor: Flags, seed: int, control: Control
    ) -> None:
        """`anchor` is a subset of high weight, where every chain starts."""
        self.tableau, self.rules, self.control = quadratic.tableau(), rules, control
        self.anchor = states_of(anchor)
        self.seeds = np.random.default_rng(seed)
        _refuse_cycles(rules)
        with control.paused():
            self.draw(0, 1)  # compiles, and leaves the anchor in the tableau
        if (self.tableau.state != self.anchor).any():
            raise too_collinear()

    def draw(self, n_draws: int, thinning: int, rules: Rules | None = None) -> Draws:
        seed, n_terms = int(self.seeds.integers(2**32)), len(self.anchor)
        states = np.empty((n_draws, n_terms), dtype=np.int8)
        scores, inclusion = np.empty(n_draws), np.zeros(n_terms)
        log_total = run_chain(
            *(self.tableau, rules or self.rules, self.anchor, seed, thinning),
            *(states, scores, inclusion),
        )
        return Draws(states == KEPT, scores, inclusion, log_total)

    def log_total(self, chains: list[Draws]) -> tuple[float, float]:
        """`log Σ exp(−score / 2)`, and its standard error.

        Where the draws seldom reach the anchor, as under tight limits on size, some terms are
        fixed as the anchor has them. The total is then that of the narrower set, divided by the
        share of the draws that fell in it.
        """
        root, log_share, variance = self.rules.root.copy(), 0.0, 0.0
        while True:
            log_total, error = _pooled_total(chains)
            if error <= _LARGEST_ERROR:
                return log_total - log_share, float(np.sqrt(variance + error**2))
            terms, shares = self._narrow(chains, np.flatnonzero(root == OPEN))
            root[terms] = self.anchor[terms]
            log_share += np.log(shares.mean())
            variance += float(standard_error(shares / shares.mean())) ** 2
            chains = []
            for _ in range(N_CHAINS):
                self.control.check()
                narrower = self.rules._replace(root=root)
                chains.append(self.draw(_STAGE_DRAWS, _STAGE_THINNING, narrower))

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


def too_collinear() -> ValueError:
    return ValueError(
        "There are too many candidates for exact weights, and the columns are too nearly "
        "collinear to sample them. Remove near copies, narrow the search with max_features or "
        "groups, or pass compute_weights=False."
    )


def _pooled_total(chains: list[Draws]) -> tuple[float, float]:
    """Each chain's estimate of the anchor's share is unbiased, so those are what is averaged."""
    log_totals = np.array([chain.log_total for chain in chains])
    if log_totals.min() == np.inf:
        return np.inf, np.inf
    shares = np.exp(log_totals.min() - log_totals)
    return log_totals.min() - np.log(shares.mean()), float(standard_error(shares / shares.mean()))


def _refuse_cycles(rules: Rules) -> None:
    """A chain moves one term at a time, so terms that need each other would never move."""
    needs, size = rules.needs[(rules.root[rules.needs] == OPEN).all(axis=1)], len(rules.root)
    graph = coo_array((np.ones(len(needs)), tuple(needs.T.astype(np.int32))), shape=(size, size))
    if connected_components(graph, connection="strong")[0] < size:
        raise ValueError(
            "Weights cannot be sampled while requires makes terms need each other. Join those "
            "terms with groups instead."
        )
