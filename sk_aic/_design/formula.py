"""Terms from a formula. The only formulaic import."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from sk_aic._design.coding import (
    Design,
    learn_levels,
    level_codes,
    missing_values,
    numbers,
    unseen_level,
)
from sk_aic._design.table import Table
from sk_aic._limits import check_width
from sk_aic._reduction import EPSILON, Rows

try:
    import pandas as pd
    from formulaic import Formula, ModelSpec
    from formulaic.errors import DataMismatchWarning, FormulaicError
    from formulaic.formula import SimpleFormula
except ImportError as error:
    raise ImportError(
        "formula= needs formulaic: install sk-aic with its [formula] extra."
    ) from error

# formulaic sees each column as an alias: it mishandles names that are no Python identifiers, and
# does not report the columns that a spline reads.
_ALIAS = re.compile(r"_column_(\d+)_")
_TOKEN = re.compile(
    r"""'[^']*' | "[^"]*"
    | `(?P<quoted>[^`]*)`
    | (?<![\w.]) (?P<name>[^\W\d][\w.]*) (?![\w.]) (?P<not_a_column>\s*(?:\(|=(?!=)))?
    | (?<![\w.)\]]) (?P<all>\.) (?![\w.])""",
    re.VERBOSE,
)


def code_formula(table: Table, text: str, intercept: bool, offset: int | None) -> Design:
    def restored(aliased: str) -> str:
        return _ALIAS.sub(lambda match: table.names[int(match[1])], aliased)

    try:
        formula = _parse(text, table.names, offset)
        inputs = _inputs(formula)
        if offset in inputs:
            raise ValueError(f"The offset {table.names[offset]!r} cannot also be in the formula.")
        coding: dict[str, Any] = {"levels": learn_levels(table, inputs), "first_level": 1}
        data = _data(table, coding, inputs)
        _check_size(formula, data)
        matrix = _evaluate(ModelSpec(formula=formula, output="numpy", na_action="ignore"), data)
    except (FormulaicError, SyntaxError) as error:
        reason = restored(re.sub(r"\x1b\[[\d;]*m", "", str(error)))  # without terminal colours
        raise ValueError(f"formula={text!r} cannot be evaluated: {reason}") from None
    spec = coding["formula"] = matrix.model_spec
    terms = [term for term in spec.formula if term.degree > 0]
    _check_coding(spec, terms, intercept, restored)
    # Column 0 is formulaic's intercept, which is handled apart.
    term_columns = [[j - 1 for j in spec.term_indices[term]] for term in terms]
    term_inputs = [_inputs([term]) for term in terms]
    names = [restored(name.replace("[T.", "[")) for name in spec.column_names[1:]]
    factors = [frozenset(term.factors) for term in terms]
    needs = [
        (i, j) for i, own in enumerate(factors) for j, other in enumerate(factors) if other < own
    ]
    term_names = [restored(_label(term.factors)) for term in terms]
    rows = _rows(np.asarray(matrix, dtype=float)[:, 1:])
    return Design(rows, names, term_names, term_columns, term_inputs, needs, coding)


def formula_rows(
    table: Table, coding: dict[str, Any], terms: Sequence[int], inputs: Sequence[int]
) -> Rows:
    """The columns of the given terms, which read the given columns of X."""
    spec = coding["formula"]
    wanted = [term for term in spec.formula if term.degree > 0]
    if not terms:
        return _rows(np.empty((table.n_rows, 0)))
    data = _data(table, coding, inputs)
    subset = spec.subset([wanted[term] for term in terms], ordering="none")
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return _rows(np.asarray(_evaluate(subset, data), dtype=float))
        except DataMismatchWarning as warning:
            raise _find_unseen(subset, data, table.names) or ValueError(str(warning)) from None


def _parse(text: str, names: list[str], offset: int | None) -> Any:
    formula = Formula(_with_aliases(text, names, offset))
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"formula={text!r} must list the terms only, without '~' or '|'.")
    if not any(term.degree == 0 for term in formula):
        raise ValueError(
            f"formula={text!r} removes the intercept. For that, pass an estimator with "
            "fit_intercept=False."
        )
    if len(formula) == 1:
        raise ValueError(f"formula={text!r} has no term to select.")
    return formula


def _alias(column: int) -> str:
    return f"_column_{column}_"


def _with_aliases(text: str, names: list[str], offset: int | None) -> str:
    aliases = {name: _alias(j) for j, name in enumerate(names)}

    def replace(token: re.Match[str]) -> str:
        if token["all"]:
            return f"({' + '.join(_alias(j) for j in range(len(names)) if j != offset)})"
        if token["quoted"] is not None:
            return aliases.get(token["quoted"], token[0])
        if token[0] in aliases and token["name"] and not token["not_a_column"]:
            return aliases[token[0]]
        owner, dot, attribute = token[0].rpartition(".")  # as in x.clip(0)
        return aliases.get(owner, owner) + dot + attribute

    return _TOKEN.sub(replace, text)


def _label(factors: Any) -> str:
    return ":".join(factor.expr for factor in factors)


def _inputs(terms: Any) -> list[int]:
    """The columns of X that the terms mention."""
    return sorted({int(j) for term in terms for j in _ALIAS.findall(_label(term.factors))})


def _data(table: Table, coding: dict[str, Any], inputs: Sequence[int]) -> Any:
    columns = {}
    for j in inputs:
        if j in coding["levels"]:
            levels = coding["levels"][j]
            column = pd.Categorical.from_codes(level_codes(table, j, levels), levels)
        else:
            column = numbers(table, j).astype(float)  # integers would overflow in products
            if not np.isfinite(column).all():
                raise missing_values([table.names[j]])
        columns[_alias(j)] = column
    return pd.DataFrame(columns, index=range(table.n_rows))


def _check_size(formula: Any, data: Any) -> None:
    """Refuse a huge interaction before it is built."""
    widths = {name: len(data[name].cat.categories) - 1 for name in data.select_dtypes("category")}
    for factor in {factor.expr for term in formula for factor in term.factors}:
        if match := re.match(rf"C\(({_ALIAS.pattern})[,)]", factor):
            widths[factor] = data[match[1]].nunique() - 1
    check_width(sum(math.prod(widths.get(f.expr, 1) for f in term.factors) for term in formula) - 1)


def _evaluate(spec: Any, data: Any) -> Any:
    with np.errstate(all="ignore"):  # a NaN is reported later, with its column's name
        return spec.get_model_matrix(data, context={})


def _check_coding(
    spec: Any, terms: list[Any], intercept: bool, restored: Callable[[str], str]
) -> None:
    """A factor's coding depends on the other terms, and is stable only under marginality."""
    present = {frozenset(term.factors) for term in terms} | {frozenset()}
    for term in terms:
        if not any(spec.encoder_state[f.expr][0].value == "categorical" for f in term.factors):
            continue
        name = restored(_label(term.factors))
        if not intercept:
            raise ValueError(f"The categorical term {name!r} in formula needs an intercept.")
        for lower in combinations(term.factors, len(term.factors) - 1):
            if frozenset(lower) not in present:
                raise ValueError(
                    f"The interaction {name!r} in formula needs the lower-order term "
                    f"{restored(_label(lower))!r}. Write a * b rather than a:b."
                )


def _find_unseen(spec: Any, data: Any, names: list[str]) -> ValueError | None:
    """Name the new level of a numeric column that the formula made categorical."""
    for j, name in enumerate(names):
        state = spec.encoder_state.get(f"C({_alias(j)})") if _alias(j) in data else None
        for value in data[_alias(j)].unique().tolist() if state else []:
            if value not in state[1]["categories"]:
                return unseen_level(name, value)
    return None


def _rows(matrix: np.ndarray) -> Rows:
    check_width(matrix.shape[1])
    return Rows(len(matrix), matrix.__getitem__, np.full(matrix.shape[1], EPSILON))
