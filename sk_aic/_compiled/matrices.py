"""Steps on small symmetric matrices."""

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, cross_tile, set_scaled
from sk_aic._compiled.memory import TILE
from sk_aic._types import Floats, Singles


@kernel
def add_cross(target: Floats, source: Floats | Singles, count: int) -> None:
    """Add the products of the first rows of `source` to the upper triangle, and a little more."""
    for row in range(0, count, TILE):
        for column in range(row, count, 3):
            cross_tile(target, source, row, column)


@kernel
def eliminate(matrix: Floats, j: int, width: int) -> None:
    """The Schur complement of entry `j`, in place."""
    pivot_row = matrix[j]
    scale = -1.0 / pivot_row[j]
    for i in range(width):
        if i != j:
            add_scaled(matrix[i], scale * pivot_row[i], pivot_row, 0, width)


@kernel
def move_last(matrix: Floats, j: int, last: int) -> None:
    """Overwrite row and column `j` with row and column `last`."""
    set_scaled(matrix[j], 1.0, matrix[last], last + 1)
    for i in range(last):
        matrix[i, j] = matrix[i, last]


@kernel
def clear(vector: Floats) -> None:
    for j in range(len(vector)):
        vector[j] = 0.0
