"""A scorer whose fits are costly enough to remember: ranking and weighing ask for the same ones."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sk_aic._fitters.base import Scorer
from sk_aic._types import Flags, Floats

_MEMORY_CELLS = 2**24


class Fits(NamedTuple):
    loss: Floats
    r2: Floats
    status: Floats
    dispersion: Floats
    coef: Floats  # as in `Estimates`
    variance: Floats


class RememberingScorer(Scorer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._memory: dict[bytes, Floats] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_memory": {}}

    @abstractmethod
    def _solve(self, active: Flags) -> Fits:
        """Fit each row's columns, which are linearly independent."""

    def solve(self, active: Flags) -> Fits:
        """As `_solve`, from memory where possible."""
        shape = (self.n_predictors, self.geometry.n_columns + 1)
        table = np.empty((len(active), 4 + 2 * shape[0] * shape[1]))
        keys, missing = [row.tobytes() for row in np.packbits(active, axis=1)], []
        for row, key in enumerate(keys):
            known = self._memory.get(key)
            if known is None:
                missing.append(row)
            else:
                table[row] = known
        if missing:
            fits = self._solve(active[missing])
            table[missing] = fresh = np.hstack([part.reshape(len(missing), -1) for part in fits])
            if len(self._memory) * (table.shape[1] + 32) > _MEMORY_CELLS:
                self._memory.clear()
            self._memory.update(zip([keys[row] for row in missing], fresh, strict=True))
        parameters = table[:, 4:].reshape(len(active), 2, *shape)
        return Fits._make([*table[:, :4].T, parameters[:, 0], parameters[:, 1]])
