"""Subsets that span the same columns are one model: in the table, the count and the sums."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from support import prose, read, taking, weighing_by

from sk_aic import AICSubsetSelector
from sk_aic._plan import Method

CEMENT = read("cement")
COPIED = CEMENT[["x1", "x2"]].assign(copy=CEMENT["x1"])


def tangled_question(seed):
    """Terms whose columns are sums of shared ones, and some of their own."""
    rng = np.random.default_rng(seed)
    n_terms, shared = int(rng.integers(4, 9)), rng.normal(size=(40, rng.integers(4, 8)))
    blocks = []
    while len(blocks) < n_terms:
        width = rng.choice([1, 1, 2, 3]) if seed % 2 else 1
        mix = rng.choice([0, 0, 0, 0, 0, 1, -2], (shared.shape[1], width))
        if np.linalg.matrix_rank(mix) == width:
            blocks.append(np.c_[shared @ mix, rng.normal(size=(40, int(rng.random() < 0.3)))])
    first, second, *others = rng.permutation(n_terms).tolist()
    rules = {
        "always_include": [others[1]],
        "exclusive": [[second, others[0]]],
        "requires": {first: [second]} if blocks[first].shape[1] == 1 else {},
        "min_features": 2,
        "max_features": 3,
    }
    rules = {"max_features": n_terms} | {k: v for k, v in rules.items() if rng.random() < 0.4}
    y = shared @ rng.normal(0, 0.5, shared.shape[1]) + rng.normal(size=40)
    return blocks, y, rules


@pytest.mark.parametrize("seed", range(30))
def test_against_brute_force(seed):
    blocks, y, rules = tangled_question(seed)
    answer = oracle.solve(oracle.Question(blocks, y, n_models="all", **rules))
    weights = softmax(-answer.scores[answer.ranked] / 2)
    holds = np.array(answer.ranked)[:, None] >> np.arange(len(blocks)) & 1
    groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    for route, method in (("every_subset", Method.ENUMERATE), ("unguided_tree", Method.LIST)):
        with taking(route), weighing_by(method):
            selector = AICSubsetSelector(groups=groups, **rules).fit(np.hstack(blocks), y)
        subsets = [sum(1 << int(term) for term in terms) for terms in selector.results_["terms"]]
        assert subsets == answer.ranked[:10]
        assert_allclose(selector.importance_, weights @ holds, atol=1e-8)
        assert f" {len(weights)} candidate model" in prose(selector)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights_over": "kept"}, {"candidates": [[], [0], [1], [2], [0, 1], [1, 2]]}],
)
@pytest.mark.filterwarnings("ignore:candidates holds subsets that were left out")
def test_a_copy_of_a_column_changes_nothing(family, options):
    selector = AICSubsetSelector(family=family, average=True, **options).fit(COPIED, CEMENT["y"])
    plain = AICSubsetSelector(family=family, average=True).fit(COPIED[["x1", "x2"]], CEMENT["y"])
    assert selector.results_["terms"].tolist() == plain.results_["terms"].tolist()
    assert_allclose(selector.results_["weight"], plain.results_["weight"], atol=1e-9)
    assert_allclose(selector.importance_, [*plain.importance_, 0], atol=1e-9)
    assert_allclose(selector.predict(COPIED), plain.predict(COPIED[["x1", "x2"]]))
    assert "'copy' is a linear function of 'x1'" in prose(selector)


def test_the_sampler_counts_a_copy_once():
    with weighing_by(Method.SAMPLE):
        selector = AICSubsetSelector().fit(COPIED, CEMENT["y"])
    assert_allclose(selector.importance_, [1, 1, 0], atol=1e-3)
    assert selector.results_["weight"][0] == pytest.approx(1, abs=1e-3)


def test_a_copy_stands_for_the_model_where_the_original_may_not():
    selector = AICSubsetSelector(exclusive=[["x1", "x2"]]).fit(COPIED, CEMENT["y"])
    assert selector.results_["terms"].tolist() == [("x2", "copy"), ("x2",), ("x1",), ()]


def test_terms_that_share_a_column_and_have_their_own_both_stay():
    rng = np.random.default_rng(0)
    shared, left, right, noise = rng.normal(size=(4, 40))
    X, y = np.c_[shared, left, shared, right, shared], shared + left + right + 0.1 * noise
    selector = AICSubsetSelector(groups=[0, 0, 1, 1, 2]).fit(X, y)
    assert selector.results_["terms"][0] == ("0", "1")
    assert len(selector.results_["terms"]) == 5


def test_averages_that_a_dependence_makes_ambiguous_are_marked():
    X = CEMENT[["x1", "x2", "x3"]].assign(total=CEMENT["x1"] + CEMENT["x2"])
    table = AICSubsetSelector().fit(X, CEMENT["y"]).coefficients("full")
    assert {*table["name"][table["is_ambiguous"]]} == {"x1", "x2", "total"}
