"""Terms from a formula. The only formulaic import."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from sk_aic._design.coding import (
    Design,
    check_width,
    learn_levels,
    level_codes,
    missing_values,
    numbers,
    unseen_level,
)
from sk_aic._design.table import Table
from sk_aic._reduction import EPSILON, Rows

try:
    import pandas as pd
    from formulaic import Formula, ModelSpec
    from formulaic.errors import DataMismatchWarning, FormulaicError
except ImportError as error:
    raise ImportError(
        "formula= needs formulaic: install sk-aic with its [formula] extra."
    ) from error


def code_formula(table: Table, text: str, intercept: bool, offset: int | None) -> Design:
    try:
        formula = _parse(text)
        inputs = _inputs(formula, table.names)
        coding: dict[str, Any] = {"levels": learn_levels(table, inputs), "first_level": 1}
        data = _data(table, coding, inputs)
        _check_size(formula, data)
        matrix = _evaluate(ModelSpec(formula=formula, output="numpy", na_action="ignore"), data)
    except FormulaicError as error:
        raise ValueError(f"formula={text!r} cannot be evaluated: {error}") from error
    spec = coding["formula"] = matrix.model_spec
    terms = [term for term in spec.formula if term.degree > 0]
    _check_coding(spec, terms, intercept)
    # Column 0 is formulaic's intercept, which is handled apart.
    term_columns = [[j - 1 for j in spec.term_indices[term]] for term in terms]
    term_inputs = [_inputs([term], table.names, spec) for term in terms]
    if any(offset in used for used in term_inputs):
        raise ValueError(f"The offset {table.names[offset or 0]!r} cannot also be in the formula.")
    names = [name.replace("[T.", "[") for name in spec.column_names[1:]]
    factors = [frozenset(term.factors) for term in terms]
    needs = [
        (i, j) for i, own in enumerate(factors) for j, other in enumerate(factors) if other < own
    ]
    term_names = [":".join(factor.expr for factor in term.factors) for term in terms]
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
            raise _find_unseen(subset, data) or ValueError(str(warning)) from None


def _parse(text: str) -> Any:
    formula = Formula(text)
    if hasattr(formula, "rhs") or hasattr(formula, "root"):
        raise ValueError(f"formula={text!r} must list the terms only, without '~' or '|'.")
    if not any(term.degree == 0 for term in formula):
        raise ValueError(
            f"formula={text!r} removes the intercept. For that, pass an estimator with "
            "fit_intercept=False."
        )
    return formula


def _inputs(terms: Any, names: list[str], spec: Any = None) -> list[int]:
    """The columns of X that the terms mention."""
    if spec is None:
        mentioned = {str(name) for name in terms.required_variables}
    else:
        variables = [variable for term in terms for variable in spec.term_variables[term]]
        mentioned = {str(name) for name in variables if name.source == "data"}
    mentioned |= {name.split(".")[0] for name in mentioned - set(names)}  # as in x.clip(0)
    return [j for j, name in enumerate(names) if name in mentioned]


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
        columns[table.names[j]] = column
    return pd.DataFrame(columns, index=range(table.n_rows))


def _check_size(formula: Any, data: Any) -> None:
    """Refuse a huge interaction before it is built."""
    widths = {name: len(data[name].cat.categories) - 1 for name in data.select_dtypes("category")}
    check_width(
        sum(int(np.prod([widths.get(f.expr, 1.0) for f in term.factors])) for term in formula)
    )


def _evaluate(spec: Any, data: Any) -> Any:
    with np.errstate(all="ignore"):  # a NaN is reported later, with its column's name
        return spec.get_model_matrix(data, context={})


def _check_coding(spec: Any, terms: list[Any], intercept: bool) -> None:
    """A factor's coding depends on the other terms, and is stable only under marginality."""
    present = {frozenset(term.factors) for term in terms} | {frozenset()}
    for term in terms:
        if not any(spec.encoder_state[f.expr][0].value == "categorical" for f in term.factors):
            continue
        if not intercept:
            raise ValueError(f"The categorical term {str(term)!r} in formula needs an intercept.")
        for lower in combinations(term.factors, len(term.factors) - 1):
            if frozenset(lower) not in present:
                raise ValueError(
                    f"The interaction {str(term)!r} in formula needs the lower-order term "
                    f"{':'.join(map(str, lower))!r}. Write a * b rather than a:b."
                )


def _find_unseen(spec: Any, data: Any) -> ValueError | None:
    """Name the new level of a numeric column that the formula made categorical."""
    for name in data:
        state = spec.encoder_state.get(f"C({name})")
        for value in data[name].unique().tolist() if state else []:
            if value not in state[1]["categories"]:
                return unseen_level(name, value)
    return None


def _rows(matrix: np.ndarray) -> Rows:
    check_width(matrix.shape[1])
    return Rows(len(matrix), matrix.__getitem__, np.full(matrix.shape[1], EPSILON))
