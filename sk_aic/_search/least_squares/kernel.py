"""The least-squares side of the traversal: how a node is bounded."""

from functools import wraps
from math import inf, sqrt
from typing import Any

from numba.core import types
from numba.extending import overload_method

from sk_aic._compiled.jit import OPTIONS, entry_point, kernel
from sk_aic._compiled.tableau import Tableau, load, mean_gain
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.factor import build_frame
from sk_aic._search.bounds.frame import (
    TERMS,
    Frame,
    apply_decisions,
    copy_frame,
    frame_at,
    holds_column,
)
from sk_aic._search.bounds.relaxation import (
    additive_costs,
    choose_branch,
    relax,
    reprice,
    single_costs,
)
from sk_aic._search.bounds.verdict import bound_counts, count_range, decide_terms
from sk_aic._search.least_squares.scan import scan
from sk_aic._search.least_squares.workspace import Workspace, score_leaf, score_of, set_cutoff
from sk_aic._search.walk import NARROWED, PRUNED, Walk, traverse
from sk_aic._subsets.rules import KEPT, OPEN, Rules, count_states
from sk_aic._types import Ints, States

STALE = 0.97  # the diagonal is recomputed once the frame has shrunk to this share

# With a `Workspace` as its family. A wrapper around it would be optimised all over again.
explore = entry_point(traverse)


def examine(space: Workspace, rules: Rules, walk: Walk, level: int) -> int:
    """Prune the node, decide some of its terms, or name the term to branch on."""
    node, state, starts = walk.nodes[level], walk.states[level], space.columns.starts
    set_cutoff(space, walk.cutoffs[node["bucket"]])
    n_kept, n_open = count_states(state)
    places_left = min(node["max_size"], space.scale[0]["top_rank"]) - n_kept
    if places_left < 0:
        return PRUNED
    frame = frame_at(space.frames, level)
    info = frame.info[0]
    if info["level"] == level:
        apply_decisions(frame, starts, state)
    if info["level"] != level or info["n_terms"] + info["n_loose"] != n_open:
        info["level"] = -1
        kept_width, open_width = count_columns(starts, state)
        is_shallow = places_left <= 2 and open_width == n_open
        if is_shallow and kept_width + 2 < space.limits.shape[1] and load(space.tableau, state):
            scan(space, rules, walk, level, places_left == 2)
            return NARROWED
        width = kept_width + open_width
        if width >= space.columns.heights[-1] or open_width > len(frame.gram):
            return first_open(state)  # a perfect fit bounds nothing
        walk.tally[0]["work"] += 1000 + width * width * (8 + space.columns.heights[-1] / 8)
        if not build_frame(frame, space.columns, state):
            return PRUNED
        info["level"] = level
    return bound_node(space, frame, walk, level, n_kept)


@kernel
def bound_node(space: Workspace, frame: Frame, walk: Walk, level: int, n_kept: int) -> int:
    node, state, info = walk.nodes[level], walk.states[level], frame.info[0]
    ledger, starts = space.ledger, space.columns.starts
    terms, full_rank = frame.indices[TERMS][: info["n_terms"]], info["rank"] + info["width"]
    fewest_kept = node["min_size"] - n_kept - info["n_loose"]
    low, high = count_range(terms, starts, info["width"], fewest_kept, node["max_size"] - n_kept)
    low, high = max(low, full_rank - info["max_rank"]), min(high, full_rank - info["min_rank"])
    low, high = fill_room(space, frame, low, high)
    single_costs(frame, starts, ledger.single)
    for attempt in range(2):  # with the inherited diagonal, then with a tighter one
        if low > high:
            break
        walk.tally[0]["work"] += prepare_attempt(space, frame, attempt, low, high)
        relax(frame, starts)
        offset = additive_costs(frame, starts, ledger.additive)
        low, high = bound_counts(ledger, terms, starts, offset, low, high)
        if low > high:
            break
        info["min_rank"], info["max_rank"] = full_rank - high, full_rank - low
        reprice(frame, ledger.rates, fair_price(space, frame, low, high), low, high)
        if decide_terms(ledger, terms, starts, state, low, high):
            return NARROWED
    if low > high:
        return PRUNED
    node["bound"] = max(node["bound"], lowest_score(space, frame, low, high))
    if info["n_loose"] > 0:
        return strongest_loose(space.tableau, frame, state)
    return choose_branch(frame, starts, ledger.single, space.urgency)


@kernel
def prepare_attempt(space: Workspace, frame: Frame, attempt: int, low: int, high: int) -> float:
    """Give the frame a price and a fresh enough diagonal. Returns the attempt's work."""
    info = frame.info[0]
    width, is_new = info["width"], info["price"] == 0.0
    work = width * (20 + width / 2)
    if is_new:
        info["price"] = fair_price(space, frame, low, high)
    if is_new or (attempt > 0 and width < STALE * info["diagonal_width"]):
        tighten_diagonal(frame, space.columns.triangle)
        work += width**2 * (4 + width / 16)
    return work


@kernel
def fill_room(space: Workspace, frame: Frame, low: int, high: int) -> tuple[int, int]:
    """The cost that each count can afford. Returns the first and last count that has any room."""
    info, room = frame.info[0], space.ledger.room
    limits = space.limits[min(info["n_loose"], 1)]  # loose terms may add to the rank
    first, last = high + 1, high
    for count in range(low, high + 1):
        limit = limits[info["rank"] + info["width"] - count]
        room[count] = (limit + info["error"]) ** 2 - info["loss"] if limit > 0.0 else -inf
        if room[count] >= 0.0:
            first, last = min(first, count), count
    return first, last


@kernel
def fair_price(space: Workspace, frame: Frame, low: int, high: int) -> float:
    """The room that one more dropped column brings, across the live counts."""
    room = space.ledger.room
    slope = (room[high] - room[low]) / (high - low) if high > low else frame.info[0]["price"]
    return max(slope, 1e-9 * room[high], 1e-100)


@kernel
def lowest_score(space: Workspace, frame: Frame, low: int, high: int) -> float:
    info, lowest = frame.info[0], inf
    for count in range(low, high + 1):
        norm = sqrt(info["loss"] + max(space.ledger.least[count], 0.0)) - info["error"]
        penalty = space.penalties[min(info["n_loose"], 1), info["rank"] + info["width"] - count]
        lowest = min(lowest, score_of(space.scale, max(norm, 0.0) ** 2, penalty))
    return lowest


@kernel
def count_columns(starts: Ints, state: States) -> tuple[int, int]:
    """How many columns are kept, and how many open."""
    kept_width = open_width = 0
    for term in range(len(state)):
        kept_width += (state[term] == KEPT) * (starts[term + 1] - starts[term])
        open_width += (state[term] == OPEN) * (starts[term + 1] - starts[term])
    return kept_width, open_width


@kernel
def first_open(state: States) -> int:
    term = 0
    while state[term] != OPEN:
        term += 1
    return term


@kernel
def strongest_loose(tableau: Tableau, frame: Frame, state: States) -> int:
    """The loose term that forward selection would add next.

    Keeping it charges for a term that the bound took for free, and dropping it is soon refuted.
    """
    load(tableau, state)
    best, best_gain = PRUNED, -1.0
    for term in range(len(state)):
        if state[term] == OPEN and not holds_column(frame, tableau.starts[term]):
            gain = mean_gain(tableau, term)
            if best < 0 or gain > best_gain:
                best, best_gain = term, gain
    return best


def fork(space: Workspace, level: int) -> None:
    parent, child = frame_at(space.frames, level), frame_at(space.frames, level + 1)
    child.info[0]["level"] = -1
    if parent.info[0]["level"] == level:
        copy_frame(parent, child)
        child.info[0]["level"] = level + 1


def _attach_method(method: Any) -> None:
    """Let compiled code call `space.method(...)`, as the traversal does for every family."""

    @wraps(method)  # Numba reads the signature
    def choose(*arguments: Any) -> Any:
        return method if arguments[0].instance_class is Workspace else None

    options: dict[str, Any] = {"jit_options": dict(OPTIONS), "strict": False}
    overload_method(types.NamedTuple, method.__name__, **options)(choose)


for _method in (examine, fork, score_leaf):
    _attach_method(_method)
