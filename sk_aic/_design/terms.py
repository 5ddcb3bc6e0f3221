"""The design's terms, after `offset`, `groups` and `formula` have had their say."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from sk_aic._design.coding import Design, code_columns, listing, missing_values, numbers
from sk_aic._design.table import Table, is_missing
from sk_aic._types import Floats


def build_design(
    table: Table, groups: Any, formula: str | None, offset: int | None, intercept: bool
) -> Design:
    if formula is not None:
        from sk_aic._design.formula import code_formula

        return code_formula(table, formula, intercept, offset)
    design = code_columns(table, intercept)
    if groups is None and offset is None:
        return design
    members: dict[Any, list[int]] = {}
    for j, label in enumerate(_group_labels(groups, table.names)):
        if j != offset:
            members.setdefault((j,) if is_missing(label) else str(label), []).append(j)
    names = [table.names[key[0]] if isinstance(key, tuple) else key for key in members]
    if clashes := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"groups uses {listing(clashes)} for a group, but a column outside it has that name."
        )
    columns = [[c for j in inputs for c in design.term_columns[j]] for inputs in members.values()]
    return design._replace(term_names=names, term_columns=columns, term_inputs=[*members.values()])


def read_offset(table: Table, offset: int | None) -> Floats | None:
    if offset is None:
        return None
    values = np.asarray(numbers(table, offset), dtype=float)
    if not np.isfinite(values).all():
        raise missing_values([table.names[offset]])
    return values


def find(reference: Any, names: Sequence[str], parameter: str, kind: str = "column") -> int:
    """The position of a name or an index."""
    if isinstance(reference, Integral) and not isinstance(reference, bool):
        if -len(names) <= int(reference) < len(names):
            return int(reference) % len(names)
        raise ValueError(
            f"{parameter} has the index {reference}, but there are {len(names)} {kind}s."
        )
    if isinstance(reference, str) and reference in names:
        return names.index(reference)
    raise ValueError(
        f"{parameter} names {reference!r}, which is no {kind}. "
        f"The {kind}s are {listing(names, 20)}."
    )


def as_list(references: Any) -> list[Any]:
    """A lone name or index stands for a list of one."""
    if references is None:
        return []
    return (
        list(references)
        if np.iterable(references) and not isinstance(references, str)
        else [references]
    )


def _group_labels(groups: Any, names: list[str]) -> list[Any]:
    """A label per column; None or NaN leaves the column a term of its own."""
    if groups is None:
        return [None] * len(names)
    if callable(groups):
        return [groups(name) for name in names]
    if isinstance(groups, Mapping):
        labels: list[Any] = [None] * len(names)
        for label, references in groups.items():
            for j in (find(reference, names, "groups") for reference in as_list(references)):
                if labels[j] not in (None, label):
                    raise ValueError(
                        f"groups puts {names[j]!r} in both {labels[j]!r} and {label!r}."
                    )
                labels[j] = label
        return labels
    labels = as_list(groups)
    if len(labels) != len(names) or any(np.ndim(label) for label in labels):
        raise ValueError(
            f"groups must be one label for each of the {len(names)} columns, a dict of name to "
            "columns, or a function of the column name."
        )
    return labels
