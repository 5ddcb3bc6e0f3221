"""What fits have proved: the least loss of every model that lacks some set of terms.

Under complete separation no other bound has any force, and the same few terms turn out to be
needed in one subtree after another.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._subsets.rules import DROPPED, KEPT
from sk_aic._types import Floats, Ints, States, variable

CAPACITY = 4096  # the oldest are forgotten
BITS = 62  # of a word


class Lessons(NamedTuple):
    absent: Ints  # lessons × words of a bit mask; the last two rows are scratch
    views: Ints
    floors: Floats
    n_learned: Ints  # one number


def allocate_lessons(n_terms: int) -> Lessons:
    absent = np.empty((CAPACITY + 2, n_terms // BITS + 1), dtype=np.int64)
    return Lessons(
        absent, np.empty(CAPACITY, dtype=np.int64), np.empty(CAPACITY), np.zeros(1, dtype=np.int64)
    )


@kernel
def learn(lessons: Lessons, state: States, view: int, floor: float) -> None:
    row = lessons.n_learned[0] % CAPACITY
    lessons.n_learned[0] += 1
    fill_mask(lessons.absent[row], state, variable(DROPPED))
    lessons.views[row], lessons.floors[row] = view, floor


@kernel
def apply_lessons(lessons: Lessons, state: States, view: int, limit: float) -> int:
    """Keep each term that a model within `limit` cannot also lack. Returns how many, or −1 if
    there is no such model."""
    dropped, kept, n_kept = lessons.absent[CAPACITY], lessons.absent[CAPACITY + 1], 0
    fill_mask(dropped, state, variable(DROPPED))
    fill_mask(kept, state, variable(KEPT))
    for row in range(min(lessons.n_learned[0], CAPACITY)):
        n_left, place, bit = 0, 0, 0
        for word in range(len(kept)):
            left = lessons.absent[row, word] & ~dropped[word]
            if left:
                n_left, place, bit = n_left + 1 + (left & (left - 1 | kept[word]) != 0), word, left
        if n_left < 2 and lessons.floors[row] > limit and lessons.views[row] == view:
            if n_left == 0:
                return -1
            kept[place] |= bit
            term = place * BITS
            while bit > 1:
                term, bit = term + 1, bit >> 1
            state[term], n_kept = KEPT, n_kept + 1
    return n_kept


@kernel
def fill_mask(mask: Ints, state: States, wanted: int) -> None:
    for word in range(len(mask)):
        mask[word] = 0
    for term in range(len(state)):
        mask[term // BITS] |= (state[term] == wanted) << term % BITS
