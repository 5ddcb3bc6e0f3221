"""Fits that are costly enough to remember: ranking and weighing ask for the same ones."""

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np

from sk_aic._types import Flags, Floats, Ints

Fits = TypeVar("Fits", bound=tuple)

_MOST_CELLS = 2**24


class Memory(Generic[Fits]):
    """Rows of a named tuple of float arrays, by the columns that each model uses."""

    def __init__(self, empty: Fits) -> None:
        self._empty, self._rows = empty, dict[bytes, Floats]()
        self._ends = list(accumulate(prod(part.shape[1:]) for part in empty))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_rows": {}}

    def recall(self, active: Flags, compute: Callable[[Ints], Fits]) -> Fits:
        """`compute` is given the positions in `active` of the models that are new."""
        table, known = np.empty((len(active), self._ends[-1])), self._rows
        keys, missing = [row.tobytes() for row in np.packbits(active, axis=1)], []
        for row, key in enumerate(keys):
            values = known.get(key)
            if values is None:
                missing.append(row)
            else:
                table[row] = values
        if missing:
            parts = [
                part.reshape(len(missing), part[0].size) for part in compute(np.array(missing))
            ]
            table[missing] = fresh = np.hstack(parts)
            if len(known) * (table.shape[1] + 32) > _MOST_CELLS:
                known.clear()
            known.update(zip([keys[row] for row in missing], fresh, strict=True))
        spans = zip([0, *self._ends], self._ends, self._empty, strict=False)
        return type(self._empty)(
            *(table[:, a:b].reshape(len(table), *like.shape[1:]) for a, b, like in spans)
        )
