"""Arrays in the form that kernels take."""

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

import numpy as np

from sk_aic._types import Floats

LANES = 8  # numbers in a vector
TILE = 4  # rows that a matrix product works on at once, and so may overrun by
RUN = 3 * LANES  # what the length of their rows must be a multiple of

Arrays = TypeVar("Arrays")


def padded_empty(*shape: int, allocate: Callable[[int], Floats] = np.empty) -> Floats:
    """Its rows are aligned and long enough for the vector operations to overrun."""
    # An odd number of cache lines per row spreads a column over the whole cache.
    padded = (*shape[:-1], LANES * (-(-shape[-1] // LANES) | 1))
    size = prod(padded)
    memory = allocate(size + LANES)
    start = -(memory.ctypes.data // 8) % LANES
    return memory[start : start + size].reshape(padded)


def padded_zeros(*shape: int) -> Floats:
    return padded_empty(*shape, allocate=np.zeros)


def padded_copy(array: Floats) -> Floats:
    padded = padded_zeros(*array.shape)
    padded[..., : array.shape[-1]] = array
    return padded


def writable(arrays: Arrays) -> Arrays:
    """An array, or a named tuple of them. A worker may receive them read-only, and Numba would
    compile everything again for those."""
    value: Any = arrays
    if isinstance(value, tuple):
        return value._make(map(writable, value))  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray):
        value = np.asarray(value) if value.flags.writeable else np.array(value)
    return value
