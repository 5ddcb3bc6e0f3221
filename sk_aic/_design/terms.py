"""The terms, which `groups` or a formula make of the columns of X before any row is read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sk_aic._design.table import is_missing
from sk_aic._words import listing


class Terms(NamedTuple):
    names: list[str]
    inputs: list[list[int]]  # the columns of X that each one reads
    needs: list[tuple[int, int]]  # (interaction, lower-order term)
    spelled: Callable[[str], int | None] | None = None  # finds a formula's term in any spelling


def group_columns(names: list[str], groups: Any, reserved: Collection[int]) -> Terms:
    """`reserved` columns are in no term."""
    if groups is None and not reserved:
        return Terms(names, [[j] for j in range(len(names))], [])
    members: dict[Any, list[int]] = {}
    for j, label in enumerate(_group_labels(groups, names)):
        if j not in reserved:
            members.setdefault((j,) if is_missing(label) else str(label), []).append(j)
    own = [names[key[0]] if isinstance(key, tuple) else key for key in members]
    if clashes := [name for name, count in Counter(own).items() if count > 1]:
        raise ValueError(
            f"groups uses {listing(clashes)} for a group, but a column outside it has that name."
        )
    return Terms(own, list(members.values()), [])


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
    labels, index = as_list(groups), getattr(groups, "index", None)
    if isinstance(index, Iterable) and set(index) == set(names) and list(index) != names:
        raise ValueError(
            "groups is indexed by the columns of X in a different order. To pair them by label, "
            "pass groups.loc[X.columns]; by position, groups.to_numpy()."
        )
    if len(labels) != len(names) or any(np.ndim(label) for label in labels):
        raise ValueError(
            f"groups must be one label for each of the {len(names)} columns, a dict of name to "
            "columns, or a function of the column name."
        )
    return labels
