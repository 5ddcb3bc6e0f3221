"""The columns of a formula's terms: the products of their factors' columns."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from functools import reduce
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from sk_aic._design.coding import Coding, Design, StoredFormula, Unseen
from sk_aic._design.formula_factors import Evaluator, Factor
from sk_aic._design.formula_terms import inputs_of, parse, term_label, without_aliases
from sk_aic._design.table import Table
from sk_aic._limits import check_width
from sk_aic._linalg.reduction import Rows
from sk_aic._linalg.tolerances import EPSILON
from sk_aic._types import Floats


def code_formula(
    table: Table, aliased: str, blank: set[int], intercept: bool, weights: Floats
) -> Design:
    """A term that reads a column in `blank` gets no columns."""
    terms = parse(aliased)
    used = {t: term for t, term in enumerate(terms) if blank.isdisjoint(inputs_of(term.factors))}
    stored = StoredFormula(
        text=aliased, names=table.names, transforms={}, categories={}, shares={}, types={}
    )
    coding = Coding(levels={}, shares={}, first_level=1, formula=stored)
    factors = Evaluator(table, coding, {}, weights).factors(used.values())
    _check_marginality(used.values(), factors, intercept, table.names)
    own = {t: [factors[factor.expr] for factor in term.factors] for t, term in used.items()}
    check_width(sum(math.prod(len(factor.names) for factor in parts) for parts in own.values()))
    present, nothing = _present(terms, intercept), (list[str](), np.empty((table.n_rows, 0)))
    blocks = [
        _columns(used[t], factors, present) if t in used else nothing for t in range(len(terms))
    ]
    starts = np.cumsum([0, *(len(names) for names, _ in blocks)]).tolist()
    is_numeric = [all(part.codes is None for part in own.get(t, ())) for t in range(len(terms))]
    names, rows = _joined(blocks, table.names, table.n_rows)
    empty = [(t, cell) for t, term in used.items() for cell in _empty_cells(term, factors, stored)]
    term_columns = [list(range(start, stop)) for start, stop in pairwise(starts)]
    return Design(rows, names, term_columns, np.repeat(is_numeric, np.diff(starts)), coding, empty)


def formula_rows(
    table: Table, coding: Coding, terms: Sequence[int], intercept: bool, unseen: Unseen
) -> tuple[list[str], Rows]:
    """The names and the columns of the given terms. Notes new levels in `unseen`."""
    stored = coding["formula"]
    assert stored is not None
    every_term = parse(stored["text"])
    wanted, present = [every_term[t] for t in terms], _present(every_term, intercept)
    factors = Evaluator(table, deepcopy(coding), unseen).factors(wanted)  # transforms may write
    blocks = [_columns(term, factors, present) for term in wanted]
    return _joined(blocks, stored["names"], table.n_rows)


def _present(terms: list[Any], intercept: bool) -> set[frozenset[Any]]:
    """The factors of each term. The intercept has none."""
    return {frozenset(term.factors) for term in terms} | ({frozenset()} if intercept else set())


def _columns(
    term: Any, factors: dict[str, Factor], present: set[frozenset[Any]]
) -> tuple[list[str], Floats]:
    """The products of its factors' columns. The first factor's change fastest."""
    names, matrices = [], []
    for factor in term.factors:
        own, matrix, codes, spare = factors[factor.expr]
        if spare is not None and frozenset(term.factors) - {factor} not in present:
            name, column = spare if len(term.factors) == 1 else ("", np.ones(len(matrix)))
            own, matrix = [name, *own], np.column_stack([column, matrix])
        names.append(own)
        matrices.append(matrix if codes is None else matrix[codes])
    matrix = reduce(lambda a, b: (a[:, None, :] * b[:, :, None]).reshape(len(a), -1), matrices)
    return [":".join(filter(None, parts[::-1])) for parts in product(*names[::-1])], matrix


def _empty_cells(term: Any, factors: dict[str, Factor], stored: StoredFormula) -> list[str]:
    exprs = [factor.expr for factor in term.factors]
    codes = [own for expr in exprs if (own := factors[expr].codes) is not None]
    if len(exprs) < 2 or len(codes) < len(exprs):
        return []
    levels = [stored["categories"][expr] for expr in exprs]
    is_empty = np.ones([*map(len, levels)], dtype=bool)
    is_empty[tuple(codes)] = False
    names = [without_aliases(stored["names"], expr) for expr in exprs]
    return [
        ":".join(f"{name}[{own[i]}]" for name, own, i in zip(names, levels, cell, strict=True))
        for cell in np.argwhere(is_empty)
    ]


def _joined(
    blocks: list[tuple[list[str], Floats]], input_names: list[str], n_rows: int
) -> tuple[list[str], Rows]:
    names = [without_aliases(input_names, name) for own, _ in blocks for name in own]
    matrix = np.hstack([np.empty((n_rows, 0)), *(block for _, block in blocks)])
    return names, Rows(n_rows, matrix.__getitem__, np.full(len(names), EPSILON))


def _check_marginality(
    terms: Collection[Any], factors: dict[str, Factor], intercept: bool, names: list[str]
) -> None:
    """A categorical's columns leave out its reference, which is right only under marginality."""
    present = {frozenset(term.factors) for term in terms}
    for term in terms:
        if all(factors[factor.expr].codes is None for factor in term.factors):
            continue
        name = without_aliases(names, term_label(term.factors))
        if not intercept:
            raise ValueError(f"The categorical term {name!r} in formula needs an intercept.")
        for lower in combinations(term.factors, len(term.factors) - 1):
            if lower and frozenset(lower) not in present:
                raise ValueError(
                    f"The interaction {name!r} in formula needs the lower-order term "
                    f"{without_aliases(names, term_label(lower))!r}. Write a * b rather than a:b."
                )
