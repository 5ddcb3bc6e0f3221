"""Wording that messages share."""

from collections.abc import Sequence
from typing import Any


def listing(names: Sequence[Any], most: int | None = 10) -> str:
    shown = [repr(str(name) if isinstance(name, str) else name) for name in names[:most]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
