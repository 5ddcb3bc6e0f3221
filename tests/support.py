"""What several test files share: the data sets, and ways to force a method."""

from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd

from sk_aic import _control, _plan
from sk_aic._plan import Method
from sk_aic._search import rounds, worker
from sk_aic._search.guesses import Guesser
from sk_aic._search.monotone import MonotoneTree
from sk_aic._stages import rank
from sk_aic._subsets.ranking import Ranking

DATA = Path(__file__).parent / "data"
ROUTES = ("every_subset", "tree", "unguided_tree", "tight_tree")


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def prose(selector):
    return " ".join(str(selector.summary()).split())


@contextmanager
def taking(route, ceiling=np.inf):
    """Good guesses would hide a bound that prunes too much, so all but the first tree get none.

    The tight tree knows the score of the last wanted model, so that every bound is on its edge.
    """

    def choose(fitter, *_):
        if route == "every_subset":
            return Method.ENUMERATE if fitter.is_own_stand_in else Method.LIST
        return Method.TREE

    patches = [(_plan, "choose_search", choose)]
    if route not in ("every_subset", "tree"):
        patches += [(Guesser, name, lambda *_: None) for name in ("seed", "step")]
        patches += [(Guesser, "roaming", lambda *_: list)]  # a task that finds nothing
    if route == "tight_tree":
        patches += [(rank, "Ranking", partial(Ranking, ceiling=ceiling))]
    if route == "monotone_tree":
        patches += [(_plan, "make_tree", lambda fitter, space, *_: MonotoneTree(fitter, space))]
    with _patched(patches):
        yield


@contextmanager
def weighing_by(method):
    with _patched([(_plan, "_weighing", lambda *_: method)]):
        yield


@contextmanager
def ticking_clock():
    """Each look at the clock takes a millisecond, and there is one after every node."""
    ticks = count()
    clock = SimpleNamespace(monotonic=lambda: next(ticks) / 1000, time=lambda: 0.0)
    patches = [(module, "time", clock) for module in (_control, rounds, worker)]
    with _patched([*patches, (worker, "WORK_PER_CALL", 1.0)]):
        yield


@contextmanager
def _patched(patches):
    with ExitStack() as stack:
        for owner, name, value in patches:
            stack.enter_context(patch.object(owner, name, value))
        yield
