"""How a search ended."""

from typing import NamedTuple

import numpy as np

from sk_aic._types import Flags


class Ending(NamedTuple):
    bound: float = np.inf  # on every wanted model left unseen; infinite if there is none
    timed_out: bool = False
    open_terms: Flags | None = None  # those undecided where the bound is lowest
