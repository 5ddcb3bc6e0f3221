"""From what the user passed to the numbers and the rules of one fit."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sk_aic._design import constraints
from sk_aic._design.coding import Design, code_columns, learn_levels, missing_values, numbers
from sk_aic._design.table import Labels, Table
from sk_aic._design.target import Outcomes, read_outcomes
from sk_aic._design.terms import Terms, as_list, find, group_columns
from sk_aic._families import FOR_LABELS
from sk_aic._families.base import Family
from sk_aic._families.response import NotNumbersError, Response, Target, Weights
from sk_aic._limits import check_levels
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.reduction import NotFiniteError, reduce_rows
from sk_aic._options import Options, check_combinations
from sk_aic._subsets.rules import DROPPED, Rules
from sk_aic._types import Flags, Floats, Ints


class Grouping(NamedTuple):
    column: int
    name: str
    levels: list[Any]
    codes: Ints


class Candidates(NamedTuple):
    terms: Terms
    forced: Flags  # by `always_include`
    rules: Rules
    listed: Flags | None


class Dataset(NamedTuple):
    """Of the rows that are used."""

    table: Table
    outcomes: Outcomes
    n_incomplete: int  # the rows that `missing="drop"` left out
    candidates: Candidates
    design: Design
    families: tuple[Family, ...]
    response: Response
    weights: Weights
    offset_column: int | None
    offset: Floats | None
    groupings: list[Grouping]  # the largest first
    unread: set[int]  # the columns of X that the design leaves blank


def read_dataset(options: Options, X: Any, y: Any, sample_weight: Any) -> Dataset:
    table = Table(X)
    outcomes = read_outcomes(
        X, y, sample_weight, table.n_rows, options.weight_type, options.families[0].is_censored
    )
    offset, grouped = _reserved_columns(options, table.names)
    reserved = [*grouped, *([] if offset is None else [offset])]
    candidates, aliased = _read_candidates(options, table.names, reserved)
    used, unused = _inputs_by_use(options, candidates)
    table, outcomes, n_incomplete = usable_rows(
        table, outcomes, [*used, *reserved], options.missing
    )
    target = outcomes.target()
    families, response = read_response(options, target)
    blank = {*grouped, *(j for j in unused if not _can_be_coded(table, j))}
    if aliased is None:
        design = code_columns(
            table, candidates.terms.inputs, blank, options.intercept, target.weights.repeats
        )
    else:
        from sk_aic._design.formula_columns import code_formula

        design = code_formula(table, aliased, blank, options.intercept, target.weights.repeats)
    groupings = check_groupings([_read_grouping(table, j) for j in grouped])
    return Dataset(
        table,
        outcomes,
        n_incomplete,
        candidates,
        design,
        families,
        response,
        target.weights,
        offset,
        read_offset(table, offset),
        groupings,
        blank,
    )


def geometry_of(data: Dataset, target: Floats, intercept: bool) -> Geometry:
    design, weights = data.design, data.weights.values if data.weights.are_given else None
    try:
        reduction = reduce_rows(design.rows, target, data.response.epsilon, weights, intercept)
    except NotFiniteError as error:
        raise missing_values([design.column_names[j] for j in error.args[0]]) from None
    return Geometry(reduction, design.term_columns, data.candidates.rules.needs)


def usable_rows(
    table: Table, outcomes: Outcomes, inputs: list[int], missing: str
) -> tuple[Table, Outcomes, int]:
    """Those with a weight, and if so wished complete. With how many were not complete."""
    if outcomes.weights is not None and not outcomes.weights.all():
        rows = np.flatnonzero(outcomes.weights)
        table, outcomes = table.only(rows), outcomes.take(rows)
    if missing != "drop":
        return table, outcomes, 0
    has_gap = outcomes.gaps()
    for j in inputs:
        has_gap |= table.gaps(j)
    if has_gap.all():
        worst = max(inputs, key=lambda j: table.gaps(j).sum(), default=None)
        culprit = "y" if worst is None or outcomes.gaps().all() else repr(table.names[worst])
        raise ValueError(
            f'missing="drop" leaves no complete row. Most values are missing in {culprit}.'
        )
    if not has_gap.any():
        return table, outcomes, 0
    rows = np.flatnonzero(~has_gap)
    return table.only(rows), outcomes.take(rows), int(has_gap.sum())


def read_response(options: Options, target: Target) -> tuple[tuple[Family, ...], Response]:
    advice = 'For class labels, pass family="{}" or family="{}"'.format(*FOR_LABELS)
    advice += "." if options.estimator is None else ", and leave estimator out."
    is_boolean = target.values.dtype == bool
    if not options.is_family_named and (is_boolean or target.categories is not None):
        what = "booleans" if is_boolean else "categories"
        raise ValueError(f"y holds {what}, but the default family needs numbers. {advice}")
    try:
        response, *_ = (family.read(target) for family in options.families)
    except NotNumbersError as error:
        raise ValueError(f"{error} {advice}") from None
    families = tuple(family.for_response(response) for family in options.families)
    check_combinations(options, families)
    return families, response


def read_offset(table: Table, offset: int | None) -> Floats | None:
    if offset is None:
        return None
    values = np.asarray(numbers(table, offset), dtype=float)
    if not np.isfinite(values).all():
        raise missing_values([table.names[offset]])
    return values


def check_groupings(groupings: list[Grouping]) -> list[Grouping]:
    """Returns them with the largest first."""
    for grouping in groupings:
        if len(grouping.levels) < 2:
            raise ValueError(
                f"random_intercepts names {grouping.name!r}, which has only one level."
            )
    for first, second in combinations(groupings, 2):
        n_pairs = len(np.unique(first.codes * len(second.levels) + second.codes))
        if n_pairs == len(first.levels) == len(second.levels):
            raise ValueError(
                f"random_intercepts names {first.name!r} and {second.name!r}, which group the rows "
                "in the same way. Leave one out."
            )
    groupings = sorted(groupings, key=lambda grouping: -len(grouping.levels))
    check_levels([len(grouping.levels) for grouping in groupings])
    return groupings


def _reserved_columns(options: Options, names: list[str]) -> tuple[int | None, list[int]]:
    """The offset and the groupings."""
    offset = None if options.offset is None else find(options.offset, names, "offset")
    references = as_list(options.random_intercepts)
    if len(references) > len(names) or any(np.ndim(own) for own in references):
        raise ValueError(
            "random_intercepts must list the names or indices of columns of X, not the groups "
            "themselves. Add those to X as a column."
        )
    grouped = [find(own, names, "random_intercepts") for own in references]
    if offset in grouped or len(set(grouped)) < len(grouped):
        raise ValueError("random_intercepts and offset must each name different columns.")
    return offset, grouped


def _read_candidates(
    options: Options, names: list[str], reserved: list[int]
) -> tuple[Candidates, str | None]:
    """With the formula, if any, as its columns are made from."""
    if options.formula is None:
        terms, aliased = group_columns(names, options.groups, reserved), None
    else:
        from sk_aic._design.formula_terms import formula_terms

        terms, aliased = formula_terms(options.formula, names, reserved)
    finder = constraints.TermFinder(terms, names, options.groups is None and aliased is None)
    forced = np.zeros(len(terms.names), dtype=bool)
    forced[finder.many(options.always_include, "always_include")] = True
    rules = constraints.build_rules(options, finder, forced)
    listed = constraints.list_candidates(options, finder, rules, forced)
    return Candidates(terms, forced, rules, listed), aliased


def _inputs_by_use(options: Options, candidates: Candidates) -> tuple[set[int], set[int]]:
    """The columns of X that some candidate reads, and those that only other terms do."""
    listed = candidates.listed
    if listed is not None:
        is_used = np.asarray(listed.any(axis=0))
    elif options.requires or options.exclusive is not None:
        is_used = constraints.can_enter(candidates.rules)
    else:
        is_used = candidates.rules.root != DROPPED
    by_use: tuple[set[int], set[int]] = set(), set()
    for inputs, is_unused in zip(candidates.terms.inputs, (~is_used).tolist(), strict=True):
        by_use[is_unused].update(inputs)
    return by_use[0], by_use[1] - by_use[0]


def _can_be_coded(table: Table, j: int) -> bool:
    try:
        learn_levels(table, [j])
        return isinstance(table.column(j), Labels) or bool(np.isfinite(table.column(j)).all())
    except (ValueError, TypeError):
        return False


def _read_grouping(table: Table, j: int) -> Grouping:
    column = table.labels_of(j)
    if (column.codes < 0).any():
        raise missing_values([table.names[j]])
    return Grouping(j, table.names[j], column.values, column.codes.astype(np.int64))
