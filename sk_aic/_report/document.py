"""Paragraphs and tables, laid out as plain text or as HTML."""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_PAGE_WIDTH = 100


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_text: bool = False  # aligned to the left


Block = str | tuple[str, list[Column]]  # a paragraph, or a table with its caption


class Summary:
    """A report: `print` it, or leave it as the last line of a notebook cell."""

    def __init__(self, title: str, blocks: list[Block]) -> None:
        self.title, self.blocks = title, blocks

    def __repr__(self) -> str:
        parts = [f"{self.title}\n{'=' * len(self.title)}"]
        for block in self.blocks:
            parts.append(
                _wrap(block, _PAGE_WIDTH) if isinstance(block, str) else _text_table(*block)
            )
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{escape(self.title)}</h4>"]
        for block in self.blocks:
            parts.append(
                f"<p>{escape(block)}</p>" if isinstance(block, str) else _html_table(*block)
            )
        # The classes keep a notebook's MathJax from reading a name such as $a$ as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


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
            + "".join(f'<{tag} style="text-align:{s}">{c}</{tag}>' for s, c in pairs)
            + "</tr>"
        )

    head = row("th", [column.heading for column in columns])
    body = "".join(
        row("td", cells) for cells in zip(*(column.cells for column in columns), strict=True)
    )
    title = f'<caption style="caption-side:top;text-align:left">{escape(caption)}</caption>'
    return f"<table>{title}<thead>{head}</thead><tbody>{body}</tbody></table>"
