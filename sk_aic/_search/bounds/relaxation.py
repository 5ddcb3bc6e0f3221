"""Lower bounds on the cost of dropping terms, from the dual of the perspective relaxation.

With `P = diag(h) − H` positive semidefinite, any `w` and any set D of columns,

    cost(D) ≥ Σ_{j ∈ D} (β + Pw)_j² / h_j − wᵀPw.

The choice of `w` affects only how strong that is.
"""

from math import copysign, exp, sqrt

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled
from sk_aic._search.bounds.frame import BETA, DIAGONAL, DUAL, PLACE, TERMS, THETA, Frame
from sk_aic._types import Floats, Ints

SWEEPS = 4


@kernel
def relax(frame: Frame, starts: Ints) -> None:
    """Choose `w` for the frame's price, starting from the last choice."""
    for _ in range(SWEEPS):
        descend(frame, starts)


@kernel
def reprice(frame: Frame, rates: Floats, fair_price: float, low: int, high: int) -> None:
    """Stray from the fair price as far as it takes to drop between `low` and `high` columns."""
    info = frame.info[0]
    used, slope = columns_in_use(frame)
    dropped, price = info["width"] - used, info["price"]
    at_least = max(price * exp(min((low - dropped) / slope, 1.0)), 0.5 * rates[low])
    at_most = min(price * exp(max((high - dropped) / slope, -1.0)), 2.0 * rates[high + 1])
    info["price"] = max(min(fair_price, at_most), at_least, 1e-100)


@kernel
def descend(frame: Frame, starts: Ints) -> None:
    """One sweep of coordinate descent on θ, keeping `w = G (β − θ)`."""
    info, places, diagonal = frame.info[0], frame.indices[PLACE], frame.vectors[DIAGONAL]
    price = info["price"]
    if info["width"] == info["n_terms"]:  # the same steps, with the root off the critical path
        for j in range(info["width"]):
            pull = pull_on(frame, j)
            move(frame, j, pull, abs(pull) - sqrt(price / diagonal[j]))
        return
    for i in range(info["n_terms"]):
        first, stop = starts[frame.indices[TERMS, i]], starts[frame.indices[TERMS, i] + 1]
        strength = 1e-300
        for column in range(first, stop):
            strength += diagonal[places[column]] * pull_on(frame, places[column]) ** 2
        surplus = 1.0 - sqrt(price * (stop - first) / strength)
        for column in range(first, stop):
            pull = pull_on(frame, places[column])
            move(frame, places[column], pull, abs(pull) * surplus)


@kernel
def pull_on(frame: Frame, j: int) -> float:
    return frame.vectors[DUAL, j] + frame.gram[j, j] * frame.vectors[THETA, j]


@kernel
def move(frame: Frame, j: int, pull: float, surplus: float) -> None:
    """Set θ_j by firm thresholding; `surplus` is what the price leaves of the pull."""
    theta, own, diagonal = frame.vectors[THETA], frame.gram[j, j], frame.vectors[DIAGONAL, j]
    if surplus > 0.0 or theta[j] != 0.0:
        gain = diagonal / max(diagonal * own - 1.0, 1e-9)
        target = copysign(min(max(surplus, 0.0) * gain, abs(pull) * (1.0 / own)), pull)
        add_scaled(frame.vectors[DUAL], theta[j] - target, frame.gram[j], 0, frame.info[0]["width"])
        theta[j] = target


@kernel
def columns_in_use(frame: Frame) -> tuple[float, float]:
    """The fractional number of columns that θ uses, and how fast that falls with log price."""
    used, slope = 0.0, 0.5
    for j in range(frame.info[0]["width"]):
        theta = frame.vectors[THETA, j]
        share = abs(theta / (theta + frame.vectors[DIAGONAL, j] * frame.vectors[DUAL, j] + 1e-300))
        used += min(share, 1.0)
        slope += 0.5 * (0.0 < share < 0.99)
    return used, slope


@kernel
def additive_costs(frame: Frame, starts: Ints, costs: Floats) -> float:
    """Fill in each term's share of the additive bound, and return `wᵀPw`."""
    beta, theta = frame.vectors[BETA], frame.vectors[THETA]
    dual, diagonal = frame.vectors[DUAL], frame.vectors[DIAGONAL]
    offset = 0.0
    for i in range(frame.info[0]["n_terms"]):
        term = frame.indices[TERMS, i]
        cost = 0.0
        for column in range(starts[term], starts[term + 1]):
            j = frame.indices[PLACE, column]
            cost += (theta[j] + diagonal[j] * dual[j]) ** 2 / diagonal[j]
            offset += dual[j] * (diagonal[j] * dual[j] - (beta[j] - theta[j]))
        costs[term] = cost
    return offset


@kernel
def single_costs(frame: Frame, starts: Ints, costs: Floats) -> None:
    """What dropping each term alone costs: exact for one column, a lower bound for several."""
    beta, places = frame.vectors[BETA], frame.indices[PLACE]
    for i in range(frame.info[0]["n_terms"]):
        term = frame.indices[TERMS, i]
        first, stop = starts[term], starts[term + 1]
        if stop - first == 1:
            j = places[first]
            costs[term] = beta[j] * beta[j] / frame.inverse[j, j]
            continue
        length, curvature = 0.0, 1e-300
        for column in range(first, stop):
            j = places[column]
            length += beta[j] * beta[j]
            for other in range(first, stop):
                curvature += beta[j] * frame.inverse[j, places[other]] * beta[places[other]]
        costs[term] = length * (length / curvature)


@kernel
def choose_branch(frame: Frame, starts: Ints, single: Floats, urgency: Floats) -> int:
    """The term that matters most, favouring collinear ones: deciding them tightens `h`."""
    best, best_score = frame.indices[TERMS, 0], -1.0
    for i in range(frame.info[0]["n_terms"]):
        term = frame.indices[TERMS, i]
        score = 0.0
        for column in range(starts[term], starts[term + 1]):
            j = frame.indices[PLACE, column]
            background = (0.1 * single[term] + 0.2 * frame.info[0]["price"]) * frame.inverse[j, j]
            score += (frame.vectors[THETA, j] ** 2 + background) * frame.gram[j, j]
        if score * urgency[term] > best_score:
            best, best_score = term, score * urgency[term]
    return best
