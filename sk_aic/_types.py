"""Names for the array types that every stage passes around."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
States = NDArray[np.int8]
Records = NDArray[Any]
Objects = NDArray[Any]  # names, labels or tuples
Columns = dict[str, NDArray[Any]]  # a table, ready for `DataFrame(...)`

# Numba compiles a step again for each literal that it is passed. This hides one.
variable: Callable[[int], Any] = np.int64
