"""The compiled steps that a Python node of another family shares with least squares."""

from sk_aic._compiled.jit import entry_point
from sk_aic._search.bounds.diagonal import tighten_diagonal
from sk_aic._search.bounds.frame import Frame
from sk_aic._search.bounds.relaxation import choose_branch, relax, reprice, single_costs
from sk_aic._search.bounds.verdict import Ledger, bound_counts, decide_terms
from sk_aic._types import Floats, Ints, States


@entry_point
def relax_frame(
    frame: Frame,
    starts: Ints,
    ledger: Ledger,
    scratch: Floats,
    urgency: Floats,
    low: int,
    high: int,
) -> int:
    """Find `h` and `w` for a frame whose price is set, and return the term to branch on."""
    fair_price = frame.info[0]["price"]
    ledger.rates[low], ledger.rates[high + 1] = 0.0, 1e100
    for _ in range(2):
        tighten_diagonal(frame, scratch)
        for _ in range(3):
            relax(frame, starts)
            reprice(frame, ledger.rates, fair_price, low, high)
    single_costs(frame, starts, ledger.single)
    return choose_branch(frame, starts, ledger.single, urgency)


@entry_point
def judge(
    ledger: Ledger, terms: Ints, starts: Ints, state: States, offset: float, low: int, high: int
) -> tuple[int, int, bool]:
    """The live counts, and whether any term was decided."""
    low, high = bound_counts(ledger, terms, starts, offset, low, high)
    return low, high, low <= high and decide_terms(ledger, terms, starts, state, low, high)
