"""Paragraphs and tables, laid out as plain text, Markdown, LaTeX or HTML."""

import re
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

_PAGE_WIDTH = 100
_MARKDOWN = str.maketrans({c: f"\\{c}" for c in "\\`*_[]|$~#^@"} | {c: escape(c) for c in "<>&"})
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*'"}  # which would join the end of a row, or a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
)
_LATEX_LINE, _LATEX_ROWS = 85, 45  # the characters and the rows of small type that a page holds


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
        return (
            "\n\n".join([f"## {_markdown(self.title)}", *self._parts(_markdown, _markdown_table)])
            + "\n"
        )

    def to_latex(self) -> str:
        """Write it as part of a LaTeX document. It needs no package.

        Returns
        -------
        text : str
        """
        return (
            "\n\n".join(
                [rf"\subsection*{{{_latex(self.title)}}}", *self._parts(_latex, _latex_table)]
            )
            + "\n"
        )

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
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ("left" if column.is_text else "right" for column in columns)
        pairs = zip(sides, map(escape, cells), strict=True)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{s};padding:0 0.5em">{c}</{tag}>' for s, c in pairs
            )
            + "</tr>"
        )

    head = row("th", [column.heading for column in columns])
    body = "".join(
        row("td", cells) for cells in zip(*(column.cells for column in columns), strict=True)
    )
    title = f'<caption style="caption-side:top;text-align:left">{escape(caption)}</caption>'
    return f"<table>{title}<thead>{head}</thead><tbody>{body}</tbody></table>"


def _markdown(text: str) -> str:
    return " ".join(text.split()).translate(_MARKDOWN)


def _markdown_table(caption: str, columns: list[Column]) -> str:
    head, *body = zip(*([*map(_markdown, [c.heading, *c.cells])] for c in columns), strict=True)
    rule = [":--" if column.is_text else "--:" for column in columns]
    return "\n".join(
        [f"**{_markdown(caption)}**\n", *(f"| {' | '.join(row)} |" for row in [head, rule, *body])]
    )


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX).replace("--", "-{}-")


def _latex_table(caption: str, columns: list[Column]) -> str:
    """The widest column of text wraps if it must, and a long table is cut into pages."""
    widths = [max(map(len, [column.heading, *column.cells])) + 2 for column in columns]
    layout = ["l" if column.is_text else "r" for column in columns]
    widest, wrapped = max(range(len(columns)), key=lambda j: widths[j] * columns[j].is_text), 1
    if sum(widths) > _LATEX_LINE and columns[widest].is_text:
        room = max(_LATEX_LINE - sum(widths) + widths[widest], 12)
        layout[widest], wrapped = (
            rf"p{{{room / _LATEX_LINE:.2f}\linewidth}}",
            widths[widest] // room + 1,
        )
    cells = (
        [
            _latex(c.heading),
            *(_latex(cell) if c.is_text else _latex(cell).replace("-", "$-$") for cell in c.cells),
        ]
        for c in columns
    )
    head, *body = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    step, start = (
        max(_LATEX_ROWS // wrapped, 1),
        rf"\noindent{{\scriptsize\setlength{{\tabcolsep}}{{3pt}}\begin{{tabular}}{{{''.join(layout)}}}",
    )
    pages = [
        "\n".join(
            [start, r"\hline", head, r"\hline", *body[i : i + step], r"\hline", r"\end{tabular}}"]
        )
        for i in range(0, len(body), step)
    ]
    return (
        "\n\n".join([rf"\medskip\noindent\textbf{{{_latex(caption)}}}\nopagebreak", *pages])
        + "\n\\medskip"
    )
