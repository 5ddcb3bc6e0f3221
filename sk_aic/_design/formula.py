"""Terms from a formula. The only formulaic import."""

import copy
import math
import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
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
from sk_aic._linalg.reduction import EPSILON, Rows

try:
    import pandas as pd
    from formulaic import Formula, ModelSpec
    from formulaic.errors import DataMismatchWarning, FormulaicError
    from formulaic.formula import SimpleFormula
    from formulaic.parser.types import Factor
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
    restored = partial(_without_aliases, table.names)
    try:
        aliased = _with_aliases(text, table.names, offset)
        formula = _parse(aliased, text)
        inputs = _inputs(formula)
        if offset in inputs:
            raise ValueError(f"The offset {table.names[offset]!r} cannot also be in the formula.")
        coding: dict[str, Any] = {"levels": learn_levels(table, inputs), "first_level": 1}
        data = _data(table, coding, inputs)
        _check_size(formula, data)
        matrix = _evaluate(formula, data, {}, {})
    except (FormulaicError, SyntaxError) as error:
        reason = restored(re.sub(r"\x1b\[[\d;]*m", "", str(error)))  # without terminal colours
        raise ValueError(f"formula={text!r} cannot be evaluated: {reason}") from None
    spec = matrix.model_spec
    coding["formula"] = {  # none of formulaic's objects, which a pickle would depend on
        "text": aliased,
        "transforms": spec.transform_state,
        "categories": {
            factor: list(state["categories"])
            for factor, (_, state) in spec.encoder_state.items()
            if "categories" in state
        },
    }
    terms = [term for term in spec.formula if term.degree > 0]
    _check_coding(spec, terms, intercept, restored)
    # Column 0 is formulaic's intercept, which is handled apart.
    term_columns = [[j - 1 for j in spec.term_indices[term]] for term in terms]
    term_inputs = [_inputs([term]) for term in terms]
    names = [restored(name.replace("[T.", "[")) for name in spec.column_names[1:]]
    term_names = [restored(_label(term.factors)) for term in terms]
    rows = _rows(matrix)
    return Design(rows, names, term_names, term_columns, term_inputs, _marginality(terms), coding)


def formula_rows(
    table: Table, coding: dict[str, Any], terms: Sequence[int], inputs: Sequence[int]
) -> Rows:
    """The columns of the given terms, which read the given columns of X."""
    if not terms:
        return _rows(np.ones((table.n_rows, 1)))
    stored, data = coding["formula"], _data(table, coding, inputs)
    intercept, *every_term = Formula(stored["text"])
    # The terms respect marginality, so they are coded as they were in the largest model.
    subset = SimpleFormula([intercept, *(every_term[term] for term in terms)])
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            matrix = _evaluate(subset, data, stored["transforms"], stored["categories"])
        except DataMismatchWarning as warning:
            raise _find_unseen(stored["categories"], data, table.names) or ValueError(
                _without_aliases(table.names, str(warning))
            ) from None
        except FormulaicError as error:
            reason = _without_aliases(table.names, str(error))
            raise ValueError(f"formula cannot be evaluated on these rows: {reason}") from None
    return _rows(matrix)


def _parse(aliased: str, text: str) -> Any:
    formula = Formula(aliased)
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"formula={text!r} must list the terms only, without '~' or '|'.")
    if not any(term.degree == 0 for term in formula):
        raise ValueError(
            f"formula={text!r} removes the intercept. For that, pass an estimator with "
            "fit_intercept=False."
        )
    if any(len(term.factors) > term.degree > 0 for term in formula):
        raise ValueError(f"formula={text!r} scales a term by a number. Write it as I(2 * a).")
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


def _without_aliases(names: list[str], text: str) -> str:
    return _ALIAS.sub(lambda match: names[int(match[1])], text)


def _label(factors: Any) -> str:
    return ":".join(factor.expr for factor in factors)


def _inputs(terms: Any) -> list[int]:
    """The columns of X that the terms mention."""
    return sorted({int(j) for term in terms for j in _ALIAS.findall(_label(term.factors))})


def _marginality(terms: list[Any]) -> list[tuple[int, int]]:
    """Pairs of an interaction and a lower-order term of it."""
    factors = [frozenset(term.factors) for term in terms]
    # formulaic orders terms by degree.
    n_lower = [bisect_left(factors, len(own), key=len) for own in factors]
    return [(i, j) for i, own in enumerate(factors) for j in range(n_lower[i]) if factors[j] < own]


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


def _evaluate(
    formula: Any, data: Any, transforms: dict[str, Any], categories: dict[str, list[Any]]
) -> Any:
    """`transforms` and `categories` hold what `fit` learned, such as a spline's knots."""
    spec = ModelSpec(
        formula=formula,
        output="numpy",
        na_action="ignore",
        transform_state=copy.deepcopy(transforms),
        encoder_state={
            factor: (Factor.Kind.CATEGORICAL, {"categories": levels})
            for factor, levels in categories.items()
        },
    )
    with np.errstate(all="ignore"):  # a NaN is reported later, with its column's name
        return spec.get_model_matrix(data, context={})


def _check_coding(
    spec: Any, terms: list[Any], intercept: bool, restored: Callable[[str], str]
) -> None:
    """A factor's coding depends on the other terms, and is stable only under marginality."""
    present = {frozenset(term.factors) for term in terms}
    for term in terms:
        if not any(spec.encoder_state[f.expr][0].value == "categorical" for f in term.factors):
            continue
        name = restored(_label(term.factors))
        if not intercept:
            raise ValueError(f"The categorical term {name!r} in formula needs an intercept.")
        for lower in combinations(term.factors, len(term.factors) - 1):
            if lower and frozenset(lower) not in present:
                raise ValueError(
                    f"The interaction {name!r} in formula needs the lower-order term "
                    f"{restored(_label(lower))!r}. Write a * b rather than a:b."
                )


def _find_unseen(
    categories: dict[str, list[Any]], data: Any, names: list[str]
) -> ValueError | None:
    """Name the new level of a numeric column that the formula made categorical."""
    for j, name in enumerate(names):
        levels = categories.get(f"C({_alias(j)})", []) if _alias(j) in data else []
        for value in data[_alias(j)].unique().tolist() if levels else []:
            if value not in levels:
                return unseen_level(name, value)
    return None


def _rows(with_intercept: Any) -> Rows:
    matrix = np.asarray(with_intercept, dtype=float)[:, 1:]
    check_width(matrix.shape[1])
    return Rows(len(matrix), matrix.__getitem__, np.full(matrix.shape[1], EPSILON))
