"""From bounds on the cost of dropping terms to decisions, for every family.

A count is a number of columns to drop. It is alive while its lower bound fits the room that the
cutoff leaves. No live count prunes the node; a term that no live count can afford to drop, or
to keep, is decided.
"""

from math import inf
from typing import NamedTuple

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import count_above, padded_zeros
from sk_aic._subsets.rules import DROPPED, KEPT
from sk_aic._types import Floats, Ints, States


class Ledger(NamedTuple):
    additive: Floats  # per term; dropping a set costs at least their sum, less an offset
    single: Floats  # per term; dropping a set costs at least their maximum
    room: Floats  # per count, the largest cost that still beats the cutoff
    least: Floats  # per count, the lower bound on its cost
    rates: Floats  # entry t is the additive cost per column of the t-th cheapest column
    spread: Floats  # per column, its share of its term's additive cost


def allocate_ledger(size: int) -> Ledger:
    return Ledger(*padded_zeros(len(Ledger._fields), size + 2))


@kernel
def count_range(
    terms: Ints, starts: Ints, width: int, fewest_kept: int, most_kept: int
) -> tuple[int, int]:
    """The counts that limits on the number of these terms to keep leave possible."""
    widest, extra = 1, width - len(terms)
    for i in range(len(terms) if extra > 0 else 0):
        widest = max(widest, starts[terms[i] + 1] - starts[terms[i]])
    fewest, most = max(len(terms) - most_kept, 0), len(terms) - max(fewest_kept, 0)
    return max(fewest, width - most_kept * widest), min(most + extra, most * widest)


@kernel
def bound_counts(
    ledger: Ledger, terms: Ints, starts: Ints, offset: float, low: int, high: int
) -> tuple[int, int]:
    """Fill in `rates` and `least`, and return the first and last live count."""
    rates, least, width = ledger.rates, ledger.least, 0
    for i in range(len(terms)):
        term = terms[i]
        size = starts[term + 1] - starts[term]
        for _ in range(size):
            ledger.spread[width] = ledger.additive[term] / size
            width += 1
            rates[width] = inf
    # Sort by counting, which has no branch to mispredict. Equal costs leave gaps to fill.
    for j in range(width):
        rates[width - count_above(ledger.spread, ledger.spread[j], width)] = ledger.spread[j]
    least[0], rates[0], rates[width + 1] = -offset, -inf, inf
    for count in range(width, 0, -1):
        rates[count] = min(rates[count], rates[count + 1])
    for count in range(1, width + 1):
        least[count] = least[count - 1] + rates[count]
    while low <= high and max(least[low], 0.0) > ledger.room[low]:
        low += 1
    while low < high and max(least[high], 0.0) > ledger.room[high]:
        high -= 1
    return low, high


@kernel
def decide_terms(
    ledger: Ledger, terms: Ints, starts: Ints, state: States, low: int, high: int
) -> bool:
    """Keep or drop the terms that all live counts agree on. Returns whether there were any."""
    most_room, dearest, keep_above, drop_below = -inf, 0.0, -inf, inf
    for count in range(low, high + 1):
        slack = ledger.room[count] - ledger.least[count]
        if slack >= 0.0:
            most_room = max(most_room, ledger.room[count])
            dearest = max(dearest, ledger.rates[count])
            keep_above = max(keep_above, ledger.rates[count] + slack)
            drop_below = min(drop_below, ledger.rates[count + 1] - slack)
    decided = False
    for i in range(len(terms) if most_room > -inf else 0):  # a NaN must decide nothing
        term = terms[i]
        cost, further = ledger.additive[term], starts[term + 1] - starts[term] - 1
        if ledger.single[term] > most_room or cost - further * dearest > keep_above:
            state[term], decided = KEPT, True
        elif cost - (further and further * ledger.rates[low + 1]) < drop_below:
            state[term], decided = DROPPED, True
    return decided
