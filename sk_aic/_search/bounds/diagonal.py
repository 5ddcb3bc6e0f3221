"""Find a small `h` for which `diag(h) − H` is positive semidefinite, and prove it."""

from math import sqrt

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, dot, set_scaled
from sk_aic._search.bounds.quadratic import DIAGONAL, MIXING, MIXING_RANK, THETA, Quadratic
from sk_aic._types import Floats

COLD_SWEEPS = 20
WARM_SWEEPS = 3
ACTIVE_WEIGHT = 6.0  # h matters most where the relaxation uses the column
HEADROOM = 1.02  # on the ascent's estimate, which approaches the optimum from below
PIVOT_SHARE = 0.35  # the least that a pivot may keep of the entry that it started from
LEAST_EXCESS = 1e-6  # of h over H, relative; far above the rounding in the proof


@kernel
def tighten_diagonal(quad: Quadratic, scratch: Floats) -> None:
    """Minimise a weighted sum of `h_j / H_jj` roughly, then raise `h` until it is proved."""
    info = quad.info[0]
    width, mixing = info["width"], quad.vectors[MIXING:]
    sweeps = WARM_SWEEPS
    if info["diagonal_width"] == 0:
        sweeps = COLD_SWEEPS
        for j in range(width):
            for row in range(MIXING_RANK):
                scatter = (j + 1) * (j + 7 * row + 3) * (row + 2) % 13 - 5.9
                mixing[row, j] = 0.1 * scatter / sqrt(quad.inverse[j, j])
    for _ in range(sweeps):
        ascend(quad)
    headroom = HEADROOM
    while not prove(quad, scratch, headroom):
        headroom *= 1.04 * headroom
    info["diagonal_width"] = width


@kernel
def ascend(quad: Quadratic) -> None:
    """One sweep of coordinate ascent on the low-rank dual: max ⟨H, VᵀV⟩ over columns of set norm.

    At its optimum, `h_j − H_jj` is the pull on column j over that column's norm.
    """
    width, mixing = quad.info[0]["width"], quad.vectors[MIXING:]
    for j in range(width):
        row, own = quad.inverse[j], quad.inverse[j, j]
        a = dot(row, mixing[0], width) - own * mixing[0, j]
        b = dot(row, mixing[1], width) - own * mixing[1, j]
        c = dot(row, mixing[2], width) - own * mixing[2, j]
        d = dot(row, mixing[3], width) - own * mixing[3, j]
        weight = ACTIVE_WEIGHT if quad.vectors[THETA, j] != 0.0 else 1.0
        excess = sqrt((a * a + b * b + c * c + d * d) * own / weight) + LEAST_EXCESS * own
        quad.vectors[DIAGONAL, j] = excess
        scale = 1.0 / excess
        mixing[0, j], mixing[1, j] = a * scale, b * scale
        mixing[2, j], mixing[3, j] = c * scale, d * scale


@kernel
def prove(quad: Quadratic, scratch: Floats, headroom: float) -> bool:
    """Turn the excesses in DIAGONAL into `h` if `diag(h) − H` has a Cholesky factor.

    Where a pivot falls a little short, that one `h_j` is raised. Past any reasonable headroom
    the matrix must hold NaN. That passes into `h`, where it prunes nothing, and ends the loop.
    """
    width, excess = quad.info[0]["width"], quad.vectors[DIAGONAL]
    raised = scratch[width]
    for j in range(width):
        set_scaled(scratch[j], 1.0, quad.inverse[j], width)
        raised[j] = headroom * excess[j]
        scratch[j, j] = -raised[j]
    for j in range(width):
        row = scratch[j]
        shortfall = PIVOT_SHARE * raised[j] + row[j]
        if not shortfall < raised[j] and headroom < 1e100:
            return False
        raised[j] += max(shortfall, 0.0)
        scale = -1.0 / (row[j] - max(shortfall, 0.0))
        for i in range(j + 1, width):
            add_scaled(scratch[i], scale * row[i], row, i, width)
    for j in range(width):
        excess[j] = quad.inverse[j, j] + raised[j]
    return True
