"""The terms of a formula, which formulaic parses."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from sk_aic._design.terms import Terms, find
from sk_aic._limits import MAX_COLUMNS

try:
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.formula import SimpleFormula
    from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
    from formulaic.parser.algos import tokenize
    from formulaic.parser.types import Operator, OrderedSet, Token
except ImportError as error:
    raise ImportError(
        "formula= needs formulaic: install sk-aic with its [formula] extra."
    ) from error

POWER_ADVICE = "Inside a call, ^ is Python's exclusive or. For R's power write **, as in I(x**2)."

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
_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")
_OFFSET = re.compile(r"(?<![\w.])offset\s*\(")
_RANDOM = re.compile(r"\([^()|]*\|\|?([^()]*)\)")
_POWER_OF_A_FACTOR = re.compile(r"(?:[\w.]|\(\s*[\w.]+\s*\))\s*(?:\^|\*\*)\s*\d")
_XOR_OF_A_NUMBER = re.compile(r"\^\s*[\d.-]|\b\d+\s*\^")


class _Operators(DefaultOperatorResolver):
    """formulaic's own products would take minutes to expand a formula that is far too large."""

    @property
    def operators(self) -> list[Any]:
        return [self._checked(operator) for operator in super().operators]

    @staticmethod
    def _checked(old: Any) -> Any:
        power = partial(_power, old.to_terms)
        expand = {":": _product, "*": _crossing, "**": power, "^": power}.get(old.symbol)
        shape = {name: getattr(old, name) for name in ("arity", "precedence", "associativity")}
        return old if expand is None else Operator(old.symbol, to_terms=expand, **shape)


def formula_terms(text: str, names: list[str], reserved: Collection[int]) -> tuple[Terms, str]:
    """With the text that `parse` takes. `reserved` columns are in no term."""
    aliased = with_aliases(text, names, reserved)
    try:
        if problem := _written_for_r(aliased):
            raise ValueError(f"formula={text!r} {without_aliases(names, problem)}")
        terms = _check_terms(_formula(aliased), text)
        for token in tokenize(aliased):  # formulaic would not miss a name that is subtracted
            if token.kind is Token.Kind.NAME and not ALIAS.match(token.token):
                find(token.token, names, "formula")
    except (FormulaicError, SyntaxError) as error:
        reason = without_aliases(names, re.sub(r"\x1b\[[\d;]*m", "", str(error)))  # no colours
        raise ValueError(f"formula={text!r} cannot be evaluated: {reason}") from None
    inputs = [inputs_of(term.factors) for term in terms]
    if clashes := sorted({j for own in inputs for j in own} & set(reserved)):
        raise ValueError(
            f"The grouping or offset {names[clashes[0]]!r} cannot also be in the formula."
        )
    labels = [without_aliases(names, term_label(term.factors)) for term in terms]
    if clashing := [name for name, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"formula has two terms called {clashing[0]!r}. Rename that column of X.")
    return Terms(labels, inputs, _marginality(terms), partial(_find_term, terms, names)), aliased


def parse(aliased: str) -> list[Any]:
    """formulaic's terms, without the intercept."""
    return [term for term in _formula(aliased) if term.degree > 0]


def alias(column: int) -> str:
    return f"_column_{column}_"


def with_aliases(text: str, names: list[str], reserved: Collection[int] = ()) -> str:
    aliases = {name: alias(j) for j, name in enumerate(names)}

    def replace(token: re.Match[str]) -> str:
        if token["all"]:
            return _sum_of([alias(j) for j in range(len(names)) if j not in reserved])
        if not token["name"]:
            return aliases.get(token["quoted"] or token["single"] or token["double"], token[0])
        parts = token["name"].split(".")  # as in x.str.len(), where a name may hold dots too
        if parts[0] == "np" and len(parts) > 1 and token["name"] not in aliases:
            return token[0]
        for count in range(len(parts) - bool(token["not_a_column"]), 0, -1):
            if (name := ".".join(parts[:count])) in aliases:
                return aliases[name] + token[0][len(name) :]
        return token[0]

    return _TOKEN.sub(replace, text)


def without_aliases(names: list[str], text: str) -> str:
    return ALIAS.sub(lambda match: names[int(match[1])], text)


def term_label(factors: Iterable[Any]) -> str:
    return ":".join(factor.expr for factor in factors)


def inputs_of(factors: Iterable[Any]) -> list[int]:
    """The columns of X that they mention."""
    return sorted({int(j) for j in ALIAS.findall(term_label(factors))})


def _sum_of(aliases: list[str]) -> str:
    """In parts, as formulaic copies all the terms so far at each plus sign."""
    parts = (" + ".join(aliases[start : start + 64]) for start in range(0, len(aliases), 64))
    return f"(({') + ('.join(parts)}))"


@lru_cache(maxsize=4)
def _formula(aliased: str) -> Any:
    return Formula(aliased, _parser=DefaultFormulaParser(operator_resolver=_Operators()))


def _product(left: Any, right: Any) -> Any:
    return _few(first * second for first in left for second in right)


def _crossing(left: Any, right: Any) -> Any:
    return _few(chain(left, right, _product(left, right)))


def _power(checked_power: Callable[[Any, Any], Any], base: Any, exponent: Any) -> Any:
    checked_power(OrderedSet(), exponent)  # refuses what is not a whole number
    terms = base
    for _ in range(min(int(str(next(iter(exponent)))), len(base)) - 1):
        terms = _product(terms, base)
    return terms


def _few(terms: Iterable[Any]) -> Any:
    distinct: dict[Any, None] = {}
    for term in terms:
        distinct[term] = None
        if len(distinct) > MAX_COLUMNS:
            raise ValueError(
                f"formula makes more columns than the limit of {MAX_COLUMNS:,}. Lower the order of "
                "its interactions, or cross fewer columns."
            )
    return OrderedSet(distinct)


def _split(aliased: str) -> tuple[str, str]:
    """The formula with a name in place of each Python expression; and those, less their strings."""
    tokens = [(token.token, token.kind is Token.Kind.PYTHON) for token in tokenize(aliased)]
    outside = " ".join("_" if is_python else text for text, is_python in tokens)
    return outside, "; ".join(_TEXT.sub("''", text) for text, is_python in tokens if is_python)


def _written_for_r(aliased: str) -> str | None:
    """What is wrong with it, where R's notation means something else here, or nothing."""
    outside, inside = _split(aliased)
    if _OFFSET.search(inside):
        return "has R's offset(). Add the values to X as a column, and name that in offset=."
    if found := _RANDOM.findall(outside):
        groupings = [name for own in found for name in ALIAS.finditer(own)]
        return (
            "has R's (1 | group). Leave it out, and pass random_intercepts="
            f"{[name[0] for name in groupings] or ['group']}. A nested grouping needs labels that "
            "differ between the outer groups, and random slopes are not supported."
        )
    if _POWER_OF_A_FACTOR.search(outside):
        return "raises one factor to a power, which in a formula changes nothing. Write I(x**2)."
    if _XOR_OF_A_NUMBER.search(inside):
        return f"has R's ^. {POWER_ADVICE}"
    return None


def _check_terms(formula: Any, text: str) -> list[Any]:
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"formula={text!r} must list the terms only, without '~' or '|'.")
    if not any(term.degree == 0 for term in formula):
        raise ValueError(
            f"formula={text!r} removes the intercept. Leave it in, and pass an estimator with "
            "fit_intercept=False."
        )
    if any(len(term.factors) > term.degree > 0 for term in formula):
        raise ValueError(f"formula={text!r} scales a term by a number. Write it as I(2 * a).")
    if len(formula) == 1:
        raise ValueError(f"formula={text!r} has no term to select.")
    return list(_few(term for term in formula if term.degree > 0))


def _marginality(terms: list[Any]) -> list[tuple[int, int]]:
    """Pairs of an interaction and a lower-order term of it."""
    factors = [frozenset(term.factors) for term in terms]
    # formulaic orders terms by degree.
    n_lower = [bisect_left(factors, len(own), key=len) for own in factors]
    return [(i, j) for i, own in enumerate(factors) for j in range(n_lower[i]) if factors[j] < own]


def _find_term(terms: list[Any], names: list[str], reference: str) -> int | None:
    """With its factors in any order, and spaced or quoted in any way."""
    parts, aliased = map(str.strip, reference.split(":")), with_aliases(reference, names)
    wanted = [{alias(names.index(part)) if part in names else part for part in parts}]
    with suppress(FormulaicError, SyntaxError):
        if re.fullmatch(r"[\w.\s:]+", _split(aliased)[0]):
            wanted += [{factor.expr for factor in term.factors} for term in parse(aliased)]
    spellings = ({factor.expr for factor in term.factors} for term in terms)
    return next((i for i, own in enumerate(spellings) if own in wanted), None)
