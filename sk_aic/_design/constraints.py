"""Turns the user's names into rules over terms, and refuses rules that nothing can meet."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sk_aic._design.terms import Terms, as_list, find
from sk_aic._options import Options
from sk_aic._subsets.rules import (
    DROPPED,
    KEPT,
    OPEN,
    Rules,
    allows,
    forcing,
    has_links,
    make_rules,
    propagate,
)
from sk_aic._types import Flags
from sk_aic._words import listing


class TermFinder:
    """A term goes by its name, by the name of a column in it, or by an index."""

    def __init__(self, terms: Terms, input_names: list[str], by_column: bool) -> None:
        """With `by_column`, an index counts the columns of X; otherwise it counts terms."""
        self.terms, self.input_names, self.by_column = terms, input_names, by_column

    def one(self, reference: Any, parameter: str) -> int:
        terms, is_name = self.terms, isinstance(reference, str)
        if is_name and reference not in terms.names and terms.spelled is not None:
            if (term := terms.spelled(reference)) is not None:
                return term
        elif (is_name and reference not in terms.names and reference in self.input_names) or (
            self.by_column and not is_name
        ):
            column = find(reference, self.input_names, parameter)
            for term, inputs in enumerate(terms.inputs):
                if column in inputs:
                    return term
            raise ValueError(
                f"{parameter} names the offset or grouping {reference!r}, which is not a term."
            )
        return find(reference, terms.names, parameter, "term")

    def many(self, references: Any, parameter: str) -> list[int]:
        return sorted({self.one(reference, parameter) for reference in as_list(references)})


def build_rules(options: Options, finder: TermFinder, forced: Flags) -> Rules:
    root = np.where(forced, np.int8(KEPT), np.int8(OPEN))
    needs = finder.terms.needs + [
        (finder.one(term, "requires"), needed)
        for term, others in (options.requires or {}).items()
        for needed in finder.many(others, "requires")
    ]
    capped = [(finder.many(terms, "exclusive"), 1) for terms in _as_sets(options.exclusive)]
    most = len(root) if options.max_features is None else min(options.max_features, len(root))
    if options.min_features > len(root):
        raise ValueError(
            f"min_features={options.min_features}, but there are only {len(root)} terms."
        )
    rules = make_rules(root, options.min_features, most, [n for n in needs if n[0] != n[1]], capped)
    return settled(rules, "always_include, requires, exclusive, min_features and max_features")


def can_enter(rules: Rules) -> Flags:
    """False for each term that leads to a conflict once it is put in."""
    is_possible = np.asarray(rules.root != DROPPED)
    for term in np.union1d(rules.needs[:, 0], rules.set_terms):
        if rules.root[term] == OPEN:
            is_possible[term] = forcing(rules, term, KEPT) is not None
    return is_possible


def drop_uninformative(rules: Rules, widths: np.ndarray, names: list[str]) -> Rules:
    """A term with no column left adds nothing to any model."""
    if widths.all():
        return rules
    if forced := [names[term] for term in np.flatnonzero((widths == 0) & (rules.root == KEPT))]:
        raise ValueError(
            f"always_include or min_features forces in {listing(forced)}, which is constant or "
            "adds nothing."
        )
    root = np.where(widths == 0, DROPPED, rules.root).astype(np.int8)
    return settled(rules._replace(root=root), "min_features and the number of terms that vary")


def settled(rules: Rules, culprits: str) -> Rules:
    """The same rules, with every term that they force decided."""
    root = rules.root.copy()
    is_limited = rules.min_size > 0 or rules.max_size < len(root) or has_links(rules)
    if is_limited and propagate(rules, root, rules.min_size, rules.max_size) < 0:
        raise ValueError(f"No subset is allowed: {culprits} contradict each other.")
    return rules._replace(root=root)


def list_candidates(
    options: Options, finder: TermFinder, rules: Rules, forced: Flags
) -> Flags | None:
    """The hand-picked subsets, each with the terms of `always_include`."""
    if options.candidates is None:
        return None
    if isinstance(options.candidates, (str, Mapping)) or not np.iterable(options.candidates):
        raise ValueError(f"candidates must be a list of subsets, not {options.candidates!r}.")
    subsets = list(options.candidates)
    members = np.tile(forced, (len(subsets), 1))
    for row, subset in zip(members, subsets, strict=True):
        row[finder.many(subset, "candidates")] = True
    if not subsets:
        raise ValueError("candidates is empty. Pass [[]] for the intercept-only model.")
    for row in np.flatnonzero(~allows(rules, members))[:1]:
        raise ValueError(
            f"candidates holds {subsets[row]!r}, which breaks requires, exclusive, a size limit "
            "or the rule that an interaction needs its lower-order terms."
        )
    return np.unique(members, axis=0)


def _as_sets(exclusive: Iterable[Any] | None) -> list[Any]:
    """A flat list of names is one set."""
    sets = as_list(exclusive)
    is_flat = sets and all(isinstance(item, str) or not np.iterable(item) for item in sets)
    return [sets] if is_flat else sets
