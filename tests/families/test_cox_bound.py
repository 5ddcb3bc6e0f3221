"""The quadratic below the Cox loss, and the sharper floors that sift what it lets through."""

import fuzz
import numpy as np
import pytest
from numpy.testing import assert_allclose
from responses import censored
from scipy.special import xlogy
from support import taking

from sk_aic import AICSubsetSelector
from sk_aic._families.cox import CoxLikelihood, softening
from sk_aic._search import minorised


def test_softening_bounds_the_divergence():
    reach = np.geomspace(1e-3, 1e3, 20001)
    kappa = softening(reach)
    f = reach / kappa
    assert (f <= 1).all() and (2 * (xlogy(1 - f, 1 - f) + f) / f**2 <= kappa + 1e-8).all()
    slopes = np.diff(kappa) / np.diff(reach)
    assert slopes.min() > 0 and slopes.max() <= 1 + 1e-9


def test_the_quartic_bounds_the_divergence():
    t = np.linspace(-1, 30, 31001)
    assert (xlogy(1 + t, 1 + t) - t <= t**2 / 2 - t**3 / 6 + t**4 / 3 + 1e-12).all()


def problem(seed):
    """With heavy tails, rare dummies, ties, weights and offsets."""
    rng = np.random.default_rng(seed)
    n = rng.choice([40, 120, 600])
    X = rng.standard_t(rng.choice([3, 30]), (n, 8)) + rng.normal(size=(n, 1))
    X[:, 1], X[:, 7] = np.arange(n) < n * rng.choice([0.06, 0.5]), X[:, 7] * rng.choice([0, 0.2])
    eta = X[:, :7] @ (rng.normal(size=7) * rng.choice([0, 0.1, 0.4], 7))
    times = np.ceil(rng.exponential(np.exp(-eta)) * rng.choice([2, 1e6]))
    kind = rng.choice(["frequency", "sampling"])
    weights = rng.integers(1, rng.choice([2, 4]), n) if kind == "frequency" else rng.random(n)
    options = {"family": "cox", "offset": 7, "weight_type": kind, "compute_weights": False}
    options["criterion"] = ["aic", "bic", 0.3][seed % 3]
    return (X, censored(rng.random(n) < rng.choice([0.5, 1]), times), weights), options


@pytest.fixture
def trees(monkeypatch):
    """Every minorised tree that is made, however weak."""
    made, make = [], minorised.minorised_tree
    monkeypatch.setattr(minorised, "_MOST_WEAKNESS", np.inf)
    monkeypatch.setattr(minorised, "minorised_tree", lambda *a: made.append(make(*a)) or made[-1])
    return made


def slack_of_the_bounds(seed, trees):
    """The least by which a score exceeds the quadratic or the cutoff, and its floor."""
    data, options = problem(seed)
    whole = AICSubsetSelector(n_models="all", **options).fit(*data).results_
    with taking("tree"):
        best = AICSubsetSelector(n_models=3, **options).fit(*data)
    assert best.is_optimal_
    assert_allclose(best.results_["criterion"], whole["criterion"][:3], rtol=0, atol=1e-7)
    if (tree := trees[-1]) is None:
        return np.inf, np.inf
    members = np.array([[f"x{j}" in terms for j in range(7)] for terms in whole["terms"]])
    is_inside = members[:, tree.rules.root == minorised.KEPT].all(axis=1)
    assert (whole["criterion"][~is_inside] > tree.cutoff).all()
    gram, scale = tree.problem.gram[:8, :8], tree.scale
    losses = [
        1 - gram[7, :7][m] @ np.linalg.solve(gram[:7, :7][m][:, m], gram[7, :7][m]) for m in members
    ]
    quadratic = scale.slope * np.array(losses) + scale.offsets[members.sum(axis=1)]
    bounds = np.minimum(quadratic, tree.cutoff), tree.least_scores(members, minorised.Clock())
    return [(whole["criterion"] - bound)[is_inside].min() for bound in bounds]


@pytest.mark.filterwarnings("ignore:Separation")
def test_no_model_is_below_either_bound(trees):
    slack = np.array([slack_of_the_bounds(seed, trees) for seed in range(18)])
    assert np.isfinite(slack[:, 0]).sum() >= 12 and slack.min() >= 0


@pytest.mark.filterwarnings("ignore:Separation")
def test_the_plain_quadratic_is_no_bound(trees, monkeypatch):
    softened = CoxLikelihood._softened
    monkeypatch.setattr(
        CoxLikelihood, "_softened", lambda *a: softened(*a[:3], a[3] ** 0, a[4] ** 0)
    )
    with pytest.raises(AssertionError):
        assert min(slack_of_the_bounds(seed, trees)[0] for seed in range(18)) >= 0


def test_the_tree_equals_brute_force_under_all_options(trees):
    for seed in range(8):
        fuzz.check(fuzz.make_case(seed, design="correlated", family="cox"), "tree")
    assert sum(tree is not None for tree in trees) >= 3
