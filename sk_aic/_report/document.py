"""Paragraphs and tables, laid out as plain text, Markdown, LaTeX or HTML."""

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import accumulate, groupby
from typing import NamedTuple

_PAGE_WIDTH = 100
_MARKDOWN = str.maketrans({c: f"\\{c}" for c in "\\`*_[]|$~#^@"} | {c: escape(c) for c in "<>&"})
_GREEK = (  # from α on, as Unicode orders them
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_SYMBOLS = (  # that pdfLaTeX knows only by name
    {chr(ord("α") + i): name for i, name in enumerate(_GREEK.split()) if name != "-"}
    | {"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Π": "Pi", "Σ": "Sigma"}
    | {"Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx"}
)
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # which would join the end of a row
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$"}
    | {"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", '"': r"\texttt{\char34}"}
    | {c: f"$\\{name}$" for c, name in _SYMBOLS.items()}
    | {chr(ord("₀") + digit): f"$_{digit}$" for digit in range(10)}
)
_LATEX_LINES = {"scriptsize": 83, "tiny": 97}  # the characters that a line holds in each type
_LATEX_ROWS = 45  # the lines that a page holds
_LATEX_NARROWEST = 16  # characters, of a column that wraps


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_text: bool = False  # aligned to the left


Block = str | tuple[str, list[Column]]  # a paragraph, or a table with its caption


class Summary:
    """A report: `print` it, or leave it as the last line of a notebook cell."""

    def __init__(self, title: str, blocks: list[Block]) -> None:
        self.title, self.blocks = title, blocks

    def to_markdown(self) -> str:
        """Write it as Markdown, with pipe tables.

        Returns
        -------
        text : str
        """
        parts = [f"## {_markdown(self.title)}", *self._parts(_markdown, _markdown_table)]
        return "\n\n".join(parts) + "\n"

    def to_latex(self) -> str:
        """Write it as part of a LaTeX document. It needs no package.

        Returns
        -------
        text : str
        """
        parts = self._parts(_latex_paragraph, _latex_table)
        return "\n\n".join([rf"\subsection*{{{_latex(self.title)}}}", *parts]) + "\n"

    def to_html(self) -> str:
        """Write it as part of an HTML page.

        Returns
        -------
        text : str
        """
        body = "".join(self._parts(lambda text: f"<p>{escape(text)}</p>", _html_table))
        # The classes keep a notebook's MathJax from reading a name such as $a$ as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><h4>{escape(self.title)}</h4>{body}</div>'
        )

    _repr_html_ = to_html

    def __repr__(self) -> str:
        parts = self._parts(lambda text: _wrap(text, _PAGE_WIDTH), _text_table)
        return "\n\n".join([f"{self.title}\n{'=' * len(self.title)}", *parts])

    def _parts(
        self, paragraph: Callable[[str], str], table: Callable[[str, list[Column]], str]
    ) -> list[str]:
        return [
            paragraph(block) if isinstance(block, str) else table(*block) for block in self.blocks
        ]


def _wrap(text: str, width: int) -> str:
    """Breaks at spaces, but never before a plus sign or around an equals sign."""
    first, *words = re.split(r"(?<![ =]) (?![ +=])", text)
    lines = [first]
    for word in words:
        if len(lines[-1]) + len(word) < width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return "\n".join(lines)


def _text_table(caption: str, columns: list[Column]) -> str:
    """A last column of text wraps, and the others never do."""
    laid_out = []
    for heading, cells, is_text in columns:
        width = max(map(len, [heading, *cells]))
        laid_out.append([f"{cell:{'<' if is_text else '>'}{width}}" for cell in [heading, *cells]])
    lines = [caption]
    for *fixed, last in zip(*laid_out, strict=True):
        start = "".join(f"{cell}  " for cell in fixed)
        if columns[-1].is_text:
            last = _wrap(last.rstrip(), max(_PAGE_WIDTH - len(start), 20))
        lines.append((start + last.replace("\n", "\n" + " " * len(start))).rstrip())
    return "\n".join(lines)


def _html_table(caption: str, columns: list[Column]) -> str:
    styles = [
        "text-align:left" if column.is_text else "text-align:right;white-space:nowrap"
        for column in columns
    ]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(styles, map(escape, cells), strict=True)
        tagged = (f'<{tag} style="{style};padding:0 0.5em">{cell}</{tag}>' for style, cell in pairs)
        return f"<tr>{''.join(tagged)}</tr>"

    head, *body = _rows(columns)
    style = "caption-side:top;text-align:left;font-weight:bold;white-space:nowrap"
    return (
        f'<table style="margin:1em 0"><caption style="{style}">{escape(caption)}</caption>'
        f"<thead>{row('th', head)}</thead>"
        f"<tbody>{''.join(row('td', cells) for cells in body)}</tbody></table>"
    )


def _markdown(text: str) -> str:
    """A name that looks like an address must not become a link."""
    escaped = " ".join(text.split()).translate(_MARKDOWN)
    return escaped.replace("://", r"\://").replace("www.", r"www\.")


def _markdown_table(caption: str, columns: list[Column]) -> str:
    head, *body = ([*map(_markdown, row)] for row in _rows(columns))
    rule = [":--" if column.is_text else "--:" for column in columns]
    lines = (f"| {' | '.join(row)} |" for row in [head, rule, *body])
    return "\n".join([f"**{_markdown(caption)}**\n", *lines])


def _latex(text: str) -> str:
    """Two hyphens must not join into a dash. An apostrophe stays one."""
    escaped = re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))
    return re.sub(r"(?<=[a-z])\\textquotesingle\{\}(?=s )", "'", escaped)


def _latex_paragraph(text: str) -> str:
    return rf"{{\raggedright {_latex(text)}\par}}\smallskip"


def _latex_table(caption: str, columns: list[Column]) -> str:
    """The widest column of text wraps if it must, and a long table is cut into pages."""
    widths = [max(map(len, [column.heading, *column.cells])) + 2 for column in columns]
    layout = ["l" if column.is_text else "r" for column in columns]
    cells = [[*map(_latex if c.is_text else _latex_number, c.cells)] for c in columns]
    widest = max(range(len(columns)), key=lambda j: widths[j] * columns[j].is_text)
    others, least = sum(widths) - widths[widest], min(widths[widest], _LATEX_NARROWEST)
    size = "scriptsize" if others + least <= _LATEX_LINES["scriptsize"] else "tiny"
    room, heights = max(_LATEX_LINES[size] - others, least), [1] * len(cells[0])
    if widths[widest] > room:
        layout[widest] = rf"p{{{room / _LATEX_LINES[size]:.2f}\linewidth}}"
        cells[widest] = [_latex_wrapped(cell, room) for cell in columns[widest].cells]
        heights = [1 + int(1.25 * len(cell) / room) for cell in columns[widest].cells]
    head = " & ".join(_latex(column.heading) for column in columns)
    body = zip(accumulate(heights), map(" & ".join, zip(*cells, strict=True)), strict=True)
    pages = [
        _latex_tabular(size, "".join(layout), head, [row for _, row in page])
        for _, page in groupby(body, lambda pair: (pair[0] - 1) // _LATEX_ROWS)
    ]
    title = rf"\medskip\noindent\textbf{{{_latex(caption)}}}\par\nopagebreak"
    return "\n\n".join([title, *pages]) + r"\par\medskip"


def _latex_tabular(size: str, layout: str, head: str, rows: list[str]) -> str:
    start = rf"\noindent{{\{size}\setlength{{\tabcolsep}}{{3pt}}\begin{{tabular}}{{{layout}}}"
    body = (rf"{row} \\" for row in rows)
    return "\n".join([start, rf"\hline {head} \\ \hline", *body, r"\hline\end{tabular}}"])


def _latex_number(text: str) -> str:
    return re.sub(r"-[\d.]+", r"$\g<0>$", _latex(text))


def _latex_wrapped(text: str, room: int) -> str:
    """Ragged. A word that is longer than the line may break after its punctuation."""
    words = (re.split(r"(?<=[_.:])", word) if len(word) > room else [word] for word in text.split())
    broken = (r"\allowbreak{}".join(map(_latex, parts)) for parts in words)
    return r"\rightskip=0pt plus 1fil\relax " + " ".join(broken)


def _rows(columns: list[Column]) -> Iterator[tuple[str, ...]]:
    """The headings first."""
    return zip(*([column.heading, *column.cells] for column in columns), strict=True)
