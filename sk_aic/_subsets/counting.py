"""Counting the subsets that the rules allow, without listing them. Sets of terms are bit masks."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from math import comb
from operator import or_
from typing import NamedTuple

import numpy as np

from sk_aic._subsets.rules import DROPPED, KEPT, Rules, capped_sets

_DEEPEST = 100  # branchings in a row, to stay clear of Python's recursion limit


class Cap(NamedTuple):
    """The terms of `inside` that enter and those of `outside` that do not number at most `cap`."""

    inside: int
    outside: int
    cap: int


def count_subsets(rules: Rules, effort: int) -> tuple[int, bool]:
    """How many subsets the rules allow, and whether that is exact or only an upper bound.

    Counting under arbitrary links is a hard problem. Linked terms are branched on at most
    `effort` times, and the links that are left after that are ignored.
    """
    n_open, n_kept, _ = np.bincount(rules.root, minlength=3).tolist()
    fewest, most = rules.min_size - n_kept, rules.max_size - n_kept
    links = [Cap(1 << term, 1 << needed, 1) for term, needed in rules.needs.tolist()]
    links += [Cap(_mask(terms), 0, cap) for terms, cap in capped_sets(rules)]
    if links:
        decided = (_mask(np.flatnonzero(rules.root == state).tolist()) for state in (KEPT, DROPPED))
        links = _decide(links, *decided)
    if not links or most < 0:
        return _count_unlinked(n_open, fewest, most), True
    linked = _terms_of(links)
    n_free = n_open - linked.bit_count()
    if fewest <= 0 and most >= n_open:
        counter = _Counter(0, 0, effort)
        return counter.count(links, linked) << n_free, counter.is_exact
    counter = _Counter(linked.bit_count() + 1, min(most, linked.bit_count()), effort)
    by_size = enumerate(counter.unpack(counter.count(links, linked)))
    total = sum(n * _count_unlinked(n_free, fewest - size, most - size) for size, n in by_size if n)
    return total, counter.is_exact


class _Counter:
    """Packs the counts of sizes 0 to `most` into one integer, `bits` apart.

    Multiplying two of those convolves them. With 0 bits, all sizes add up to one count.
    """

    def __init__(self, bits: int, most: int, effort: int) -> None:
        self.bits, self.most, self.effort, self.is_exact = bits, most, effort, True
        self.wanted = (1 << bits * (most + 1)) - 1 if bits else -1

    def unpack(self, counts: int) -> list[int]:
        return [counts >> self.bits * size & (1 << self.bits) - 1 for size in range(self.most + 1)]

    def count(self, links: list[Cap], terms: int, depth: int = 0) -> int:
        counts = 1
        while tight := [link for link in links if link.cap <= 0]:
            kept = reduce(or_, (link.outside for link in tight))
            dropped = reduce(or_, (link.inside for link in tight))
            if kept & dropped or any(link.cap < 0 for link in tight):
                return 0
            links, terms = _decide(links, kept, dropped), terms & ~(kept | dropped)
            counts <<= self.bits * kept.bit_count()
        for linked, cluster in _clusters(links):
            counts = counts * self._count_cluster(cluster, linked, depth) & self.wanted
            terms &= ~linked
        return counts * self._choices(terms, terms.bit_count()) & self.wanted

    def _count_cluster(self, links: list[Cap], terms: int, depth: int) -> int:
        if len(links) == 1 and not links[0].outside:
            return self._choices(terms, links[0].cap)
        if self.effort == 0 or depth == _DEEPEST:
            self.is_exact = False
            return self._choices(terms, terms.bit_count())
        self.effort -= 1
        term = _most_linked(links)
        with_it = self.count(_decide(links, term, 0), terms ^ term, depth + 1)
        return (with_it << self.bits) + self.count(_decide(links, 0, term), terms ^ term, depth + 1)

    def _choices(self, terms: int, cap: int) -> int:
        """The counts of the subsets that hold at most `cap` of `terms`."""
        if not self.bits:
            return _count_unlinked(terms.bit_count(), 0, cap)
        sizes = range(min(cap, self.most) + 1)
        return sum(comb(terms.bit_count(), size) << self.bits * size for size in sizes)


def _mask(terms: Iterable[int]) -> int:
    return sum(1 << term for term in terms)


def _terms_of(links: list[Cap]) -> int:
    return reduce(or_, (link.inside | link.outside for link in links))


def _decide(links: list[Cap], kept: int, dropped: int) -> list[Cap]:
    """What is left of the links, less those that can no longer be broken."""
    left, decided = [], kept | dropped
    for link in links:
        inside, outside, cap = link
        if (inside | outside) & decided:
            cap -= (inside & kept | outside & dropped).bit_count()
            link = Cap(inside & ~decided, outside & ~decided, cap)
        if (link.inside | link.outside).bit_count() > cap:
            left.append(link)
    return left


def _clusters(links: list[Cap]) -> Iterable[tuple[int, list[Cap]]]:
    """The links in groups that share no term, each after its terms."""
    clusters: dict[int, list[Cap]] = {}
    for link in links:
        terms, cluster = link.inside | link.outside, [link]
        for other in [other for other in clusters if other & terms]:
            clusters[other] += cluster
            terms, cluster = terms | other, clusters.pop(other)
        clusters[terms] = cluster
    return clusters.items()


def _most_linked(links: list[Cap]) -> int:
    """Of equals, the middle one: it cuts a chain in half."""
    degrees: Counter[int] = Counter()
    for link in links:
        terms = link.inside | link.outside
        while terms:
            degrees[terms & -terms] += 1
            terms &= terms - 1
    highest = max(degrees.values())
    equals = sorted(term for term, degree in degrees.items() if degree == highest)
    return equals[len(equals) // 2]


def _count_unlinked(n_terms: int, fewest: int, most: int) -> int:
    fewest, most = max(fewest, 0), min(most, n_terms)
    if (fewest, most) == (0, n_terms):
        return 2**n_terms
    count, ways = 0, comb(n_terms, fewest)
    for size in range(fewest, most + 1):
        count += ways
        ways = ways * (n_terms - size) // (size + 1)
    return count
