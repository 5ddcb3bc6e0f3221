"""A long summing sweep, whose last levels run in a kernel."""

from typing import Any

import numpy as np
from numba import typeof

from sk_aic._inference.swept import Moments, SummingSweep
from sk_aic._search.kernels.moments import Tail, allocate_tail, sum_tail
from sk_aic._search.sweep import Path
from sk_aic._types import Flags

_JOINED_TERMS = 8  # enough lanes to hide the cost of a loop, and few enough for the cache
_TAIL_TERMS, _TAIL_COLUMNS = 9, 20


class CompiledSweep(SummingSweep):
    """Only Gram matrices go to the kernel; an ill-conditioned problem stays in NumPy."""

    tail: Tail | None = None

    def run(self) -> Any:
        widths = [len(block) for block in self.blocks[self.n_forced + _JOINED_TERMS :]]
        widths = widths[-_TAIL_TERMS:]
        while sum(widths) > _TAIL_COLUMNS:
            del widths[0]
        if self.by_gram and widths:
            self.last_level, self.most_joined = len(self.terms) - len(widths), _JOINED_TERMS
        self.starts = np.cumsum([0, *widths])
        moments = super().run()
        if self.tail is not None:
            terms = self.terms[self.last_level :]
            self.present[terms], self.absent[terms] = self.tail.shares.sum(axis=2)
        return moments

    def leaves(self, batch: Any, path: Path) -> Moments:
        if self.last_level == len(self.terms):
            return super().leaves(batch, path)
        self.control.check()
        ranks = np.arange(self.starts[-1] + 1)[:, None] + path.n_columns()
        par = np.exp(self.log_priors * (2 / self.scorer.n)).take(ranks)
        arguments = int(self.scorer.n), par, self.inverse_df.take(ranks), self._allowed_below(path)
        if self.tail is None:
            self.tail = allocate_tail(self.starts, ranks.shape[1])
            with self.control.paused():
                sum_tail.compile(tuple(map(typeof, (self.tail, *arguments))))
        self.tail.grams[0] = batch.matrix
        sum_tail(self.tail, *arguments)
        upper = self.tail.moments[0]
        matrix = np.where(np.tri(len(upper), dtype=bool)[:, :, None], upper.swapaxes(0, 1), upper)
        return Moments(matrix, self.tail.noise[0].copy())

    def _allowed_below(self, path: Path) -> Flags:
        """Leaves × lanes, or one row if every model counts."""
        n_lanes = 1 << len(path.bits)
        for level in reversed(range(self.last_level, len(self.terms))):
            path = path.varied(1 << (level - self.n_forced), len(self.blocks[level]))
        if self.allows_all:
            self.count += 1 << len(path.bits)
            return np.ones((1, n_lanes), dtype=bool)
        allowed = self.allowed(path.codes(), path.n_columns())
        self.count += int(np.count_nonzero(allowed))
        return allowed.reshape(-1, n_lanes)
