"""The terms of a formula, which formulaic parses."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import partial
from math import comb
from typing import Any

from sk_aic._design.terms import Terms
from sk_aic._limits import MAX_COLUMNS, check_width

try:
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.formula import SimpleFormula
except ImportError as error:
    raise ImportError(
        "formula= needs formulaic: install sk-aic with its [formula] extra."
    ) from error

# formulaic sees each column as an alias: it mishandles names that are no Python identifiers, and
# does not report the columns that a spline reads.
ALIAS = re.compile(r"_column_(\d+)_")
_TOKEN = re.compile(
    r"""(?<![\w.]) Q\(\s* (?:'(?P<single>[^']*)' | "(?P<double>[^"]*)") \s*\)
    | '[^']*' | "[^"]*"
    | `(?P<quoted>[^`]*)`
    | (?<![\w.)\]`]) (?P<name>[^\W\d][\w.]*) (?![\w.]) (?P<not_a_column>\s*(?:\(|=(?!=)))?
    | (?<![\w.)\]`]) (?P<all>\.) (?![\w.])""",
    re.VERBOSE,
)
_CALL = re.compile(r"(?<=[\w\]])\([^()]*\)|\{[^{}]*\}")
_ATOM = r"(?:\([^()]*\)|[\w.]+)"
_OPERATIONS = [
    re.compile(r"(\([^()]*\))\s*(?:\*\*|\^)\s*(\d+)"),
    re.compile(rf"{_ATOM}(?:\s*[*:]\s*{_ATOM})+"),
]
_FROM_R = {
    r"(?<![\w.])offset\s*\(": "has R's offset(). Add the values to X as a column, and name that in offset=.",
    r"\([^()]*(?<![\w.])[01]\s*(\+[^()|]*)?\|": "has R's (1 | group). Leave it out, and pass random_intercepts=['group']. Random slopes are not supported.",
    r"[\w\]]\((?:[^()]|\([^()]*\))*\^\s*[\d.(-]": "has R's ^ for a power. Inside a call that is Python's exclusive or: write **, as in I(x**2).",
    r"_column_\d+_\s*(\^|\*\*)\s*\d": "raises a column to a power, which in a formula is just the column. Write I(x**2).",
}


def formula_terms(text: str, names: list[str], reserved: Collection[int]) -> tuple[Terms, str]:
    """With the text that `parse` takes. `reserved` columns are in no term."""
    aliased = with_aliases(text, names, reserved)
    _check_text(aliased, text)
    try:
        formula = Formula(aliased)
    except (FormulaicError, SyntaxError) as error:
        raise unusable(text, names, error) from None
    terms = _check_terms(formula, text)
    inputs = [inputs_of(term.factors) for term in terms]
    if clashes := sorted({j for own in inputs for j in own} & set(reserved)):
        raise ValueError(
            f"The grouping or offset {names[clashes[0]]!r} cannot also be in the formula."
        )
    labels = [without_aliases(names, label(term.factors)) for term in terms]
    return Terms(labels, inputs, _marginality(terms), partial(_find_term, terms, names)), aliased


def parse(aliased: str) -> list[Any]:
    """formulaic's terms, without the intercept."""
    return [term for term in Formula(aliased) if term.degree > 0]


def alias(column: int) -> str:
    return f"_column_{column}_"


def with_aliases(text: str, names: list[str], reserved: Collection[int] = ()) -> str:
    aliases = {name: alias(j) for j, name in enumerate(names)}

    def replace(token: re.Match[str]) -> str:
        if token["all"]:
            return f"({' + '.join(alias(j) for j in range(len(names)) if j not in reserved)})"
        if not token["name"]:
            return aliases.get(token["quoted"] or token["single"] or token["double"], token[0])
        parts = token["name"].split(".")  # as in x.str.len(), where a name may hold dots too
        for count in range(len(parts) - bool(token["not_a_column"]), 0, -1):
            if (name := ".".join(parts[:count])) in aliases:
                return aliases[name] + token[0][len(name) :]
        return token[0]

    return _TOKEN.sub(replace, text)


def without_aliases(names: list[str], text: str) -> str:
    return ALIAS.sub(lambda match: names[int(match[1])], text)


def label(factors: Iterable[Any]) -> str:
    return ":".join(factor.expr for factor in factors)


def inputs_of(factors: Iterable[Any]) -> list[int]:
    """The columns of X that they mention."""
    return sorted({int(j) for j in ALIAS.findall(label(factors))})


def unusable(text: str, names: list[str], error: Exception) -> ValueError:
    reason = without_aliases(names, re.sub(r"\x1b\[[\d;]*m", "", str(error)))  # without colours
    return ValueError(f"formula={text!r} cannot be evaluated: {reason}")


def _check_text(aliased: str, text: str) -> None:
    bare = re.sub(r"'[^']*'|\"[^\"]*\"", "''", aliased)
    outside = bare
    while (shorter := _CALL.sub("", outside)) != outside:
        outside = shorter
    for position, (pattern, reason) in enumerate(_FROM_R.items()):
        if re.search(pattern, outside if position % 2 else bare):
            raise ValueError(f"formula={text!r} {reason}")
    if (count := _most_terms(outside)) > MAX_COLUMNS and "-" not in outside:
        check_width(count)


def _most_terms(outside: str) -> int:
    """Of the largest power or product of sums. Expanding a huge one takes formulaic minutes."""

    def size(atom: str) -> int:
        return len(set(re.findall(r"[\w.]+", atom)))

    while (
        shorter := re.sub(r"(?<![*:^])\s*\(([^()]*)\)(?!\s*[*:^])", r" \1 ", outside)
    ) != outside:
        outside = shorter
    counts = [
        sum(comb(size(base), order) for order in range(1, min(int(power), size(base)) + 1))
        for base, power in _OPERATIONS[0].findall(outside)
    ]
    for chain in _OPERATIONS[1].findall(outside):
        count, seen = 1, set[str]()
        for operator, atom in re.findall(rf"([*:]?)\s*({_ATOM})", chain):
            new = set(re.findall(r"[\w.]+", atom)) - seen
            count, seen = count * max(len(new) + (operator == "*"), 1), seen | new
        counts.append(count)
    return max(counts, default=0)


def _check_terms(formula: Any, text: str) -> list[Any]:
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
    check_width(len(formula) - 1)
    return [term for term in formula if term.degree > 0]


def _marginality(terms: list[Any]) -> list[tuple[int, int]]:
    """Pairs of an interaction and a lower-order term of it."""
    factors = [frozenset(term.factors) for term in terms]
    # formulaic orders terms by degree.
    n_lower = [bisect_left(factors, len(own), key=len) for own in factors]
    return [(i, j) for i, own in enumerate(factors) for j in range(n_lower[i]) if factors[j] < own]


def _find_term(terms: list[Any], names: list[str], reference: str) -> int | None:
    """With its factors in any order, and spaced or quoted in any way."""
    wanted = [
        {
            alias(names.index(part)) if part in names else with_aliases(part, names)
            for part in map(str.strip, reference.split(":"))
        }
    ]
    try:
        wanted += [
            {factor.expr for factor in term.factors}
            for term in parse(with_aliases(reference, names))[-1:]
            if "*" not in _CALL.sub("", reference) and "+" not in _CALL.sub("", reference)
        ]
    except (FormulaicError, SyntaxError, AttributeError):
        pass
    return next(
        (i for i, term in enumerate(terms) if {factor.expr for factor in term.factors} in wanted),
        None,
    )
