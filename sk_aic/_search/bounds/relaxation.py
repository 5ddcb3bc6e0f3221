"""Lower bounds on the cost of dropping units, from the dual of the perspective relaxation.

With `P = diag(h) − H` positive semidefinite, any `w` and any set D of directions,

    cost(D) ≥ Σ_{j ∈ D} (β + Pw)_j² / h_j − wᵀPw.

The choice of `w` affects only how strong that is.
"""

from math import copysign, exp, sqrt

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled
from sk_aic._linalg.tolerances import TINY
from sk_aic._search.bounds.quadratic import BETA, DIAGONAL, DUAL, PLACE, THETA, Quadratic
from sk_aic._types import Floats

SWEEPS = 16
SETTLED = 0.002  # of the price; a sweep that moves θ by less is the last
LEAST_COUPLING = 1e-9  # of `h G − 1`, which rounding could take below zero

# What a term that the relaxation leaves out counts for in branching. Tuned on real tables.
COST_CLAIM = 0.1
BASE_CLAIM = 0.2


@kernel
def relax(quad: Quadratic) -> None:
    """Choose `w` for the quadratic's price, by coordinate descent on θ from the last choice."""
    info, places, diagonal = quad.info[0], quad.indices[PLACE], quad.vectors[DIAGONAL]
    price, is_plain = info["price"], info["width"] == info["n_units"] == info["priced"]
    for _ in range(SWEEPS):
        moved = 0.0
        for j in range(info["width"] if is_plain else 0):  # the root is off the critical path
            pull = pull_on(quad, j)
            moved += move_theta(quad, j, pull, abs(pull) - sqrt(price / diagonal[j]))
        for i in range(0 if is_plain else info["n_units"]):
            unit, strength = quad.units[i], TINY
            for direction in range(unit["first"], unit["stop"]):
                pull = pull_on(quad, places[direction])
                strength += diagonal[places[direction]] * pull * pull
            surplus = 1.0 - sqrt(price * unit["priced"] / strength)
            for direction in range(unit["first"], unit["stop"]):
                pull = pull_on(quad, places[direction])
                moved += move_theta(quad, places[direction], pull, abs(pull) * surplus)
        if moved < SETTLED * price:
            return


@kernel
def pull_on(quad: Quadratic, j: int) -> float:
    return quad.vectors[DUAL, j] + quad.gram[j, j] * quad.vectors[THETA, j]


@kernel
def move_theta(quad: Quadratic, j: int, pull: float, surplus: float) -> float:
    """Set θ_j by firm thresholding; `surplus` is what the price leaves of the pull.

    Returns the squared length of the step, in units of the loss.
    """
    theta, own, diagonal = quad.vectors[THETA], quad.gram[j, j], quad.vectors[DIAGONAL, j]
    if surplus > 0.0 or theta[j] != 0.0:
        gain = diagonal / max(diagonal * own - 1.0, LEAST_COUPLING)
        target = copysign(min(max(surplus, 0.0) * gain, abs(pull) * (1.0 / own)), pull)
        step = theta[j] - target
        add_scaled(quad.vectors[DUAL], step, quad.gram[j], 0, quad.info[0]["width"])
        theta[j] -= step
        return step * step * own
    return 0.0


@kernel
def target_of(quad: Quadratic, j: int) -> float:
    """`(β + Pw)_j`."""
    return quad.vectors[THETA, j] + quad.vectors[DIAGONAL, j] * quad.vectors[DUAL, j]


@kernel
def reprice(quad: Quadratic, rates: Floats, fair_price: float, low: int, high: int) -> None:
    """Stray from the fair price as far as it takes to drop between `low` and `high` columns."""
    info = quad.info[0]
    dropped, slope = float(info["priced"]), 0.5  # as θ has it, and its rise with log price
    for j in range(info["width"]):
        share = abs(quad.vectors[THETA, j] / (target_of(quad, j) + TINY))
        dropped -= min(share, 1.0)
        slope += 0.5 * (0.0 < share < 0.99)
    at_least = max(info["price"] * exp(min((low - dropped) / slope, 1.0)), 0.5 * rates[low])
    at_most = min(info["price"] * exp(max((high - dropped) / slope, -1.0)), 2.0 * rates[high + 1])
    info["price"] = max(max(min(fair_price, at_most), at_least), TINY)


@kernel
def additive_costs(quad: Quadratic, costs: Floats) -> float:
    """Fill in each unit's share of the additive bound, and return `wᵀPw`."""
    offset = 0.0
    for i in range(quad.info[0]["n_units"]):
        cost = 0.0
        for direction in range(quad.units[i]["first"], quad.units[i]["stop"]):
            j = quad.indices[PLACE, direction]
            target = target_of(quad, j)
            cost += target * target / quad.vectors[DIAGONAL, j]
            offset += quad.vectors[DUAL, j] * (target - quad.vectors[BETA, j])
        costs[i] = cost
    return offset


@kernel
def single_costs(quad: Quadratic, costs: Floats) -> None:
    """What dropping each unit alone costs: exact for one direction, a lower bound for several."""
    beta, places = quad.vectors[BETA], quad.indices[PLACE]
    for i in range(quad.info[0]["n_units"]):
        first, stop = quad.units[i]["first"], quad.units[i]["stop"]
        length, curvature = 0.0, TINY
        for direction in range(first, stop):
            j = places[direction]
            length += beta[j] * beta[j]
            for other in range(first, stop):
                curvature += beta[j] * quad.inverse[j, places[other]] * beta[places[other]]
        costs[i] = length * (length / curvature)


@kernel
def is_blind(quad: Quadratic) -> bool:
    """Whether the bound can charge nothing for some term. Then the `sharer` is branched on."""
    info = quad.info[0]
    n_blind = info["n_loose"]
    for i in range(info["n_units"] if info["sharer"] >= 0 else 0):
        n_blind += quad.units[i]["stop"] == quad.units[i]["first"]
    return n_blind > 0


@kernel
def choose_branch(quad: Quadratic, single: Floats, urgency: Floats) -> int:
    """The term that matters most, favouring collinear ones: deciding them tightens `h`."""
    info = quad.info[0]
    best, best_score = 0, -1.0
    for i in range(info["n_units"]):
        unit, score = quad.units[i], 0.0
        for direction in range(unit["first"], unit["stop"]):
            j = quad.indices[PLACE, direction]
            background = (COST_CLAIM * single[i] + BASE_CLAIM * info["price"]) * quad.inverse[j, j]
            theta = quad.vectors[THETA, j]
            score += (theta * theta + background) * quad.gram[j, j]
        if score * urgency[unit["term"]] > best_score:
            best, best_score = i, score * urgency[unit["term"]]
    return int(quad.units[best]["term"])
