"""Which subsets of terms the user allows: checking and listing them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sk_aic._types import Flags, Ints, States

OPEN, KEPT, DROPPED = 0, 1, 2

_CHUNK_CELLS = 2**22  # subsets times terms in one listed chunk


class Rules(NamedTuple):
    """Constraints on subsets, as plain arrays that the kernels read too."""

    root: States  # per term: OPEN, KEPT in every model, or DROPPED from all
    min_size: int
    max_size: int
    needs: Ints  # rows of (term, a term that it needs)
    set_starts: Ints  # set i is set_terms[set_starts[i]:set_starts[i + 1]] ...
    set_terms: Ints
    set_caps: Ints  # ... and at most set_caps[i] of its terms may enter


def make_rules(
    root: States,
    min_size: int,
    max_size: int,
    needs: Iterable[tuple[int, int]] = (),
    capped: Sequence[tuple[Sequence[int], int]] = (),
) -> Rules:
    """Pack constraints; `capped` holds pairs of (terms, how many of them may enter)."""
    return Rules(
        root,
        int(min_size),
        int(max_size),
        np.array(sorted(set(needs)), dtype=np.int64).reshape(-1, 2),
        np.array([0, *(len(terms) for terms, _ in capped)], dtype=np.int64).cumsum(),
        np.array([term for terms, _ in capped for term in terms], dtype=np.int64),
        np.array([cap for _, cap in capped], dtype=np.int64),
    )


def capped_sets(rules: Rules) -> list[tuple[list[int], int]]:
    """The `capped` argument that `rules` was made from."""
    spans = pairwise(rules.set_starts.tolist())
    return [
        (rules.set_terms[start:stop].tolist(), cap)
        for (start, stop), cap in zip(spans, rules.set_caps.tolist(), strict=True)
    ]


def states_of(members: Flags) -> States:
    """The state in which every term is decided, and `members` are kept."""
    return np.where(members, KEPT, DROPPED).astype(np.int8)


def has_links(rules: Rules) -> bool:
    """Whether any rule ties one term to another."""
    return len(rules.needs) + len(rules.set_caps) > 0


def forcing(rules: Rules, term: int, decision: int) -> Rules | None:
    """With an open term decided. None if it is not open, or the rules forbid that."""
    if rules.root[term] != OPEN:
        return None
    root = rules.root.copy()
    root[term] = decision
    is_possible = propagate(rules, root, rules.min_size, rules.max_size) >= 0
    return rules._replace(root=root) if is_possible else None


def propagate(rules: Rules, state: States, min_size: int, max_size: int) -> int:
    """Decide every term that the rules force. Returns how many stay open, or -1 on a conflict.

    The tree search compiles this function, so it keeps to plain loops.
    """
    changed = True
    while changed:
        changed = False
        for i in range(len(rules.needs)):
            term, needed = rules.needs[i, 0], rules.needs[i, 1]
            if state[term] == KEPT and state[needed] == DROPPED:
                return -1
            if state[term] == KEPT and state[needed] == OPEN:
                state[needed], changed = KEPT, True
            elif state[needed] == DROPPED and state[term] == OPEN:
                state[term], changed = DROPPED, True
        for i in range(len(rules.set_caps)):
            spare = rules.set_caps[i]
            for j in range(rules.set_starts[i], rules.set_starts[i + 1]):
                spare -= state[rules.set_terms[j]] == KEPT
            if spare < 0:
                return -1
            for j in range(rules.set_starts[i], rules.set_starts[i + 1] if spare == 0 else 0):
                if state[rules.set_terms[j]] == OPEN:
                    state[rules.set_terms[j]], changed = DROPPED, True
        n_kept, n_open = count_states(state)
        if n_kept > max_size or n_kept + n_open < min_size:
            return -1
        if n_open > 0 and (n_kept == max_size or n_kept + n_open == min_size):
            decide_open(state, DROPPED if n_kept == max_size else KEPT)
            changed = True
    return n_open


def count_states(state: States) -> tuple[int, int]:
    """How many terms are kept, and how many open."""
    n_kept = n_open = 0
    for term in range(len(state)):
        n_kept += state[term] == KEPT
        n_open += state[term] == OPEN
    return n_kept, n_open


def decide_open(state: States, decision: int) -> None:
    for term in range(len(state)):
        if state[term] == OPEN:
            state[term] = decision


def links_hold(rules: Rules, holds: Any, last_decided: Any = np.inf) -> Any:
    """Test many subsets at once: `holds[term]` says which of them hold that term.

    A needed term after `last_decided` may still be added, so its absence is no violation.
    """
    allowed: Any = np.True_
    for term, needed in rules.needs.tolist():
        allowed = allowed & (~holds[term] | holds[needed] | (needed > last_decided))
    for terms, cap in capped_sets(rules):
        allowed = allowed & (sum(holds[term] for term in terms) <= cap)
    return allowed


def allows(rules: Rules, members: Flags) -> Flags:
    """Which rows of `members` break no rule."""
    sizes = members.sum(axis=1)
    return (
        (sizes >= rules.min_size)
        & (sizes <= rules.max_size)
        & members[:, rules.root == KEPT].all(axis=1)
        & ~members[:, rules.root == DROPPED].any(axis=1)
        & links_hold(rules, members.T)
    )


def list_subsets(rules: Rules) -> Iterator[Flags]:
    """Every allowed subset once, in chunks. Each grows from another by one later term."""
    free = np.flatnonzero(rules.root == OPEN)
    pending = [((rules.root == KEPT)[None], np.array([-1]))]
    while pending:
        members, last = pending.pop()
        yield members[allows(rules, members)]
        size = members[0].sum() + 1
        if size > rules.max_size:
            continue
        can_reach_minimum = size + np.arange(len(free))[::-1] >= rules.min_size
        parents, added = np.nonzero((free > last[:, None]) & can_reach_minimum)
        children, last = members[parents], free[added]
        children[np.arange(len(last)), last] = True
        alive = np.broadcast_to(links_hold(rules, children.T, last), last.shape)
        children, last = children[alive], last[alive]
        step = max(1, _CHUNK_CELLS // max(1, len(free) * len(rules.root)))
        pending += [(children[i : i + step], last[i : i + step]) for i in range(0, len(last), step)]
