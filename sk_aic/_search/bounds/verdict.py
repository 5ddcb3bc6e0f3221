"""From bounds on the cost of dropping units to decisions, for every family.

A count is a number of priced columns to drop. It is alive while its lower bound fits the room
that the cutoff leaves. No live count prunes the node; a unit that no live count can afford to
drop, or to keep, is decided.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import count_above
from sk_aic._compiled.memory import padded_zeros
from sk_aic._linalg.tolerances import TINY
from sk_aic._search.bounds.quadratic import Quadratic
from sk_aic._search.walk import AT_RANK, FROM_RANK, Walk, scaled_loss
from sk_aic._subsets.rules import DROPPED, KEPT
from sk_aic._types import Floats, Ints, States

LEAST_PRICE = 1e-9  # as a share of the room, for a criterion with no penalty

# Entries of `Ledger.live`.
LOW = 0
HIGH = 1


class Ledger(NamedTuple):
    additive: Floats  # per unit; dropping a set costs at least their sum, less an offset
    single: Floats  # per unit; dropping a set costs at least their maximum
    room: Floats  # per count, the largest cost that still beats the cutoff
    least: Floats  # per count, the lower bound on its cost
    rates: Floats  # entry t is the additive cost per column of the t-th cheapest column
    spread: Floats  # per column, its share of its unit's additive cost
    live: Ints  # the first and the last live count


def allocate_ledger(size: int) -> Ledger:
    return Ledger._make([*padded_zeros(6, size + 2), np.zeros(2, dtype=np.int64)])


@kernel
def open_ledger(
    ledger: Ledger, quad: Quadratic, walk: Walk, level: int, n_kept: int, loss: float
) -> bool:
    """The room above `loss` for each count that is still possible. False if none has any."""
    info, node = quad.info[0], walk.nodes[level]
    fewest_kept = node["min_size"] - n_kept - info["n_loose"]
    full_rank = info["rank"] + info["priced"]
    low, high = count_range(quad, fewest_kept, node["max_size"] - n_kept)
    low, high = max(low, full_rank - info["max_rank"]), min(high, full_rank - info["min_rank"])
    limits = walk.wanted.limits[node["bucket"]]
    highest = max(limits[FROM_RANK, info["rank"]], 0.0)
    margin = info["error"] * (2.0 * sqrt(highest) + info["error"])
    ledger.live[LOW], ledger.live[HIGH] = high + 1, high
    for count in range(low, high + 1):
        ledger.room[count] = limits[rank_row(quad), full_rank - count] + margin - loss
        if ledger.room[count] >= 0.0:
            ledger.live[LOW], ledger.live[HIGH] = min(ledger.live[LOW], count), count
    return ledger.live[LOW] <= ledger.live[HIGH]


@kernel
def rank_row(quad: Quadratic) -> int:
    """Shared directions may add to the rank that the units account for."""
    return FROM_RANK if quad.info[0]["sharer"] >= 0 else AT_RANK


@kernel
def count_range(quad: Quadratic, fewest_kept: int, most_kept: int) -> tuple[int, int]:
    """The counts that limits on the number of units to keep leave possible."""
    n_units, width, widest = quad.info[0]["n_units"], quad.info[0]["priced"], 1
    for i in range(n_units if width > n_units else 0):
        widest = max(widest, int(quad.units[i]["priced"]))
    fewest, most = max(n_units - most_kept, 0), n_units - max(fewest_kept, 0)
    return max(fewest, width - most_kept * widest), min(most + width - n_units, most * widest)


@kernel
def fair_price(ledger: Ledger, quad: Quadratic) -> float:
    """The room that one more dropped column brings, across the live counts."""
    room, low, high = ledger.room, ledger.live[LOW], ledger.live[HIGH]
    slope = (room[high] - room[low]) / (high - low) if high > low else quad.info[0]["price"]
    return max(max(slope, LEAST_PRICE * room[high]), TINY)


@kernel
def bound_counts(ledger: Ledger, quad: Quadratic, offset: float) -> bool:
    """Fill in `rates` and `least`, and narrow the live counts. False if none is left."""
    info, rates, least, width = quad.info[0], ledger.rates, ledger.least, 0
    for i in range(info["n_units"]):
        for _ in range(quad.units[i]["priced"]):
            ledger.spread[width] = ledger.additive[i] / quad.units[i]["priced"]
            width += 1
            rates[width] = inf
    # Sort by counting, which has no branch to mispredict. Equal costs leave gaps to fill.
    for j in range(width):
        if j == 0 or ledger.spread[j] != ledger.spread[j - 1]:
            rates[width - count_above(ledger.spread, ledger.spread[j], width)] = ledger.spread[j]
    least[0], rates[0], rates[width + 1] = -offset, -inf, inf
    for count in range(width, 0, -1):
        rates[count] = min(rates[count], rates[count + 1])
    for count in range(1, width + 1):
        least[count] = least[count - 1] + rates[count]
    low, high = ledger.live[LOW], ledger.live[HIGH]
    while low <= high and max(least[low], 0.0) > ledger.room[low]:
        low += 1
    while low < high and max(least[high], 0.0) > ledger.room[high]:
        high -= 1
    ledger.live[LOW], ledger.live[HIGH] = low, high
    return low <= high


@kernel
def decide_terms(ledger: Ledger, quad: Quadratic, state: States) -> bool:
    """Keep or drop the terms that all live counts agree on. Returns whether there were any."""
    info, low, high = quad.info[0], ledger.live[LOW], ledger.live[HIGH]
    full_rank = info["rank"] + info["priced"]
    info["min_rank"], info["max_rank"] = full_rank - high, full_rank - low
    most_room, dearest, keep_above, drop_below = -inf, 0.0, -inf, inf
    for count in range(low, high + 1):
        slack = ledger.room[count] - ledger.least[count]
        if slack >= 0.0:
            most_room = max(most_room, ledger.room[count])
            dearest = max(dearest, ledger.rates[count])
            keep_above = max(keep_above, ledger.rates[count] + slack)
            drop_below = min(drop_below, ledger.rates[count + 1] - slack)
    decided = False
    for i in range(info["n_units"] if most_room > -inf else 0):  # a NaN must decide nothing
        unit, cost = quad.units[i], ledger.additive[i]
        further = unit["priced"] - 1
        if ledger.single[i] > most_room or cost - further * dearest > keep_above:
            if unit["partner"] < 0:  # of a pair, either one would do
                state[unit["term"]], decided = KEPT, True
        elif cost - (further * ledger.rates[low + 1] if further else 0.0) < drop_below:
            state[unit["term"]], decided = DROPPED, True
            state[unit["term"] if unit["partner"] < 0 else unit["partner"]] = DROPPED
    return decided


@kernel
def raise_bound(ledger: Ledger, quad: Quadratic, walk: Walk, level: int, loss: float) -> None:
    """Note on the node the lowest score that its live counts allow."""
    info, node, lowest = quad.info[0], walk.nodes[level], inf
    offsets = walk.wanted.offsets[node["bucket"], rank_row(quad)]
    for count in range(ledger.live[LOW], ledger.live[HIGH] + 1):
        least = max(loss + max(ledger.least[count], 0.0), 0.0)
        least -= 2.0 * info["error"] * sqrt(least)
        offset = offsets[info["rank"] + info["priced"] - count]
        lowest = min(lowest, scaled_loss(walk.wanted, least) + offset)
    node["bound"] = max(node["bound"], lowest)
