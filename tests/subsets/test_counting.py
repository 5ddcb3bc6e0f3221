"""Counting and listing the allowed subsets."""

from itertools import combinations, product
from math import comb

import numpy as np
import pytest

from sk_aic._subsets.counting import count_subsets
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, list_subsets, make_rules


def random_rules(seed):
    """Rules, and the subsets that they allow by their definition."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 10))
    root = rng.choice([OPEN, KEPT, DROPPED], n, p=[0.8, 0.1, 0.1]).astype(np.int8)
    fewest, most = sorted(rng.integers(n + 1, size=2)) if seed % 2 else (0, n)
    needs = [tuple(rng.permutation(n)[:2]) for _ in range(rng.integers(7))]
    capped = [(rng.permutation(n)[:4], rng.integers(1, 3)) for _ in range(rng.integers(3))]
    allowed = [
        holds
        for holds in product([False, True], repeat=n)
        if fewest <= sum(holds) <= most
        and all(state in (OPEN, KEPT if holds[t] else DROPPED) for t, state in enumerate(root))
        and all(holds[needed] or not holds[term] for term, needed in needs)
        and all(sum(holds[term] for term in terms) <= cap for terms, cap in capped)
    ]
    return make_rules(root, fewest, most, needs, capped), allowed


def all_open(n, most=None, **links):
    return make_rules(np.full(n, OPEN, dtype=np.int8), 0, most or n, **links)


def test_counts_and_lists_equal_brute_force():
    n_bounds = 0
    for seed in range(300):
        rules, allowed = random_rules(seed)
        assert count_subsets(rules, 1000) == (len(allowed), True)
        assert sorted(tuple(row) for chunk in list_subsets(rules) for row in chunk) == allowed
        bound, is_exact = count_subsets(rules, 1)
        assert bound == len(allowed) if is_exact else bound >= len(allowed)
        n_bounds += bound > len(allowed)
    assert n_bounds > 10


@pytest.mark.parametrize(("most", "count"), [(None, 3**100), (2, 1 + 200 + 4 * comb(100, 2))])
def test_separate_exclusive_sets_need_no_effort(most, count):
    rules = all_open(200, most, capped=[([j, j + 1], 1) for j in range(0, 200, 2)])
    assert count_subsets(rules, 0) == (count, True)


def test_a_chain():
    assert count_subsets(all_open(40, needs=[(j + 1, j) for j in range(39)]), 64) == (41, True)


def test_main_effects_and_their_pairs():
    pairs = enumerate(combinations(range(12), 2), 12)
    rules = all_open(78, needs=[(term, main) for term, pair in pairs for main in pair])
    count = sum(comb(12, size) * 2 ** comb(size, 2) for size in range(13))
    assert count_subsets(rules, 2**13) == (count, True)
