"""A long summing enumeration, whose last levels run in a kernel."""

from typing import Any

import numpy as np

from sk_aic._compiled.jit import make_ready
from sk_aic._fitters.enumeration import Path
from sk_aic._inference.enumerated import Moments, SummingEnumeration
from sk_aic._inference.tail import Tail, allocate_tail, sum_tail
from sk_aic._linalg.reduction import condition_of
from sk_aic._linalg.tolerances import gram_is_accurate
from sk_aic._types import Flags, Ints

_JOINED_TERMS = 8  # enough lanes to hide the cost of a loop, and few enough for the cache
_TAIL_TERMS, _TAIL_COLUMNS = 9, 20


class CompiledEnumeration(SummingEnumeration):
    """The kernel works on Gram matrices, so it takes only the terms that are not collinear."""

    tail: Tail | None = None

    def run(self) -> Any:
        widths = self._tail_widths()
        if widths:
            self.last_level, self.most_joined = len(self.terms) - len(widths), _JOINED_TERMS
            self.origin[:] = 0.0  # the kernel has none, and needs none as no fit is near exact
        self.starts = np.cumsum([0, *widths])
        moments = super().run()
        if self.tail is not None:
            terms = self.terms[self.last_level :]
            self.present[terms], self.absent[terms] = self.tail.shares.sum(axis=2)
        return moments

    def moments(self, batch: Any, path: Path) -> Moments:
        if self.last_level == len(self.terms):
            return super().moments(batch, path)
        self.clock.check()
        above = batch.ranks(path.n_columns())
        ranks = np.arange(self.starts[-1] + 1)[:, None] + above
        par = np.exp(self.log_priors * (2 / self.fitter.n)).take(ranks)
        allowed = self._allowed_below(path.codes(), above)
        arguments = float(self.fitter.n), par, self.inverse_df.take(ranks), allowed
        if self.tail is None:
            self.tail = allocate_tail(self.starts, ranks.shape[1])
            with self.clock.paused():
                make_ready(sum_tail, lambda: (self.tail, *arguments))
        self.tail.grams[0] = batch.grams()
        sum_tail(self.tail, *arguments)
        upper = self.tail.moments[0]
        matrix = np.where(np.tri(len(upper), dtype=bool)[:, :, None], upper.swapaxes(0, 1), upper)
        return Moments(matrix, self.tail.noise[0].copy())

    def _tail_widths(self) -> list[int]:
        """Of as many last terms as stay well conditioned, with y, when all others are kept."""
        factor: Any = np.linalg.qr(self.fitter.geometry.factor[:, [*self.columns, -1]], mode="r")
        widths = [len(block) for block in self.blocks[self.n_forced + _JOINED_TERMS :]]
        for first in range(max(len(widths) - _TAIL_TERMS, 0), len(widths)):
            start = len(self.columns) - sum(widths[first:])
            is_accurate = gram_is_accurate(
                condition_of(factor[start:, start:]), self.fitter.n, for_speed=True
            )
            if is_accurate and sum(widths[first:]) <= _TAIL_COLUMNS:
                return widths[first:]
        return []

    def _allowed_below(self, codes: Ints, ranks: Ints) -> Flags:
        """Leaves × lanes, or one row if every model counts."""
        if self.allows_all:
            self.count += len(codes) << (len(self.terms) - self.last_level)
            return np.ones((1, len(codes)), dtype=bool)
        below = Path(0, 0, (), ())
        for level in reversed(range(self.last_level, len(self.terms))):
            below = below.varied(1 << (level - self.n_forced), len(self.blocks[level]))
        allowed = self.counted(
            np.add.outer(below.codes(), codes).ravel(),
            np.add.outer(below.n_columns(), ranks).ravel(),
        )
        return allowed.reshape(-1, len(codes))
