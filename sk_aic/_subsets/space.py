"""The set of candidates, and going through it one chunk of subsets at a time."""

import time
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sk_aic._control import Clock
from sk_aic._linalg.tolerances import HUGE
from sk_aic._subsets.counting import count_subsets
from sk_aic._subsets.distinct import Aliases
from sk_aic._subsets.rules import OPEN, Rules, list_subsets
from sk_aic._types import Flags

_CHUNK_SECONDS = 0.1


class Space:
    """The subsets that `rules` allow, or else the hand-picked ones in `listed`.

    With `aliases`, each model is in it once.
    """

    def __init__(
        self, rules: Rules, listed: Flags | None = None, aliases: Aliases | None = None
    ) -> None:
        self.rules, self.listed, self.aliases = rules, listed, aliases
        self.n_free = int(np.count_nonzero(rules.root == OPEN))

    @cached_property
    def size(self) -> float:
        """An upper bound on the number of subsets, which is exact unless many terms are linked."""
        return self.count(effort=64)

    def count(self, effort: int = 2**13) -> float:
        """As `size`, trying harder."""
        if self.listed is not None:
            return len(self.listed)
        return float(min(count_subsets(self.rules, effort)[0], HUGE))

    @cached_property
    def search_rules(self) -> Rules:
        """They leave every model in, and spare a search many of its aliases."""
        return self.rules if self.aliases is None else self.aliases.fewer_forms()

    def firsts(self, members: Flags) -> Flags:
        """The subset that stands for each one's model."""
        return members if self.aliases is None else self.aliases.firsts(members)

    def only_firsts(self, members: Flags) -> Flags:
        """Those that stand for their model."""
        return members if self.aliases is None else members[self.aliases.are_first(members)]

    def chunks(self, seconds_per_model: float, clock: Clock) -> Iterator[Flags]:
        """All subsets, in pieces that the caller gets through between looks at the clock."""
        step = max(1, int(_CHUNK_SECONDS / seconds_per_model))
        is_first = True
        for members in list_subsets(self.search_rules) if self.listed is None else [self.listed]:
            while len(members):
                if not is_first:
                    clock.check()
                start, is_first = time.monotonic(), False
                chunk, members = members[:step], members[step:]
                yield self.only_firsts(chunk)
                pace = max(time.monotonic() - start, _CHUNK_SECONDS / 100) / len(chunk)
                step = int(np.clip(_CHUNK_SECONDS / pace, 1 + step // 2, 2 * step))
