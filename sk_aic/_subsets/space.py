"""The set of candidates, and going through it one chunk of subsets at a time."""

import time
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sk_aic._control import Control
from sk_aic._subsets.counting import count_subsets
from sk_aic._subsets.rules import OPEN, Rules, list_subsets
from sk_aic._types import Flags

_CHUNK_SECONDS = 0.1


class Space:
    """The subsets that `rules` allow, or else the hand-picked ones in `listed`."""

    def __init__(self, rules: Rules, listed: Flags | None = None) -> None:
        self.rules, self.listed = rules, listed
        self.n_free = int(np.count_nonzero(rules.root == OPEN))

    @cached_property
    def size(self) -> float:
        """An upper bound on the number of subsets, which is exact unless many terms are linked."""
        return self.count(effort=64)

    def count(self, effort: int = 2**13) -> float:
        """As `size`, trying harder."""
        if self.listed is not None:
            return len(self.listed)
        return float(min(count_subsets(self.rules, effort)[0], 10**200))

    def chunks(self, seconds_per_model: float, control: Control) -> Iterator[Flags]:
        """All subsets, in pieces that the caller gets through between looks at the clock."""
        step = max(1, int(_CHUNK_SECONDS / seconds_per_model))
        is_first = True
        for members in list_subsets(self.rules) if self.listed is None else [self.listed]:
            while len(members):
                if not is_first:
                    control.check()
                start, is_first = time.time(), False
                chunk, members = members[:step], members[step:]
                yield chunk
                pace = (time.time() - start + 1e-6) / len(chunk)
                step = int(np.clip(_CHUNK_SECONDS / pace, 1 + step // 2, 2 * step))
