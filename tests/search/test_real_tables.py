"""Tables with rare levels, shared levels, dummy traps and separation."""

import numpy as np
import pytest
from support import ticking_clock

from benchmarks.real_tables import TABLES, load_table
from sk_aic import AICSubsetSelector
from sk_aic._control import Clock, Control
from sk_aic._design.dataset import read_dataset
from sk_aic._options import read_options
from sk_aic._plan import Method, choose_weighing
from sk_aic._stages.prepare import prepare

pytestmark = [
    pytest.mark.filterwarnings("ignore:Separation"),
    pytest.mark.filterwarnings("ignore:The selected model has k="),
]

LOWEST_AIC = {
    "attrition": 924.8604,
    "churn": 5867.7229,
    "icu": 144.4400,
    "mortgage": 578.7119,
    "stroke": 151.1678,
    "fatalities": 2266.0302,
    "hospital": 1826.2429,
    "income": 25001.1377,
    "income_one_hot": 24815.6825,
    "salary": 684.7185,
    "travel": 2308.7788,
    "wine": 20.0,
}


@pytest.mark.parametrize("name", LOWEST_AIC)
def test_the_minimum_is_proved(name):
    selector = AICSubsetSelector(family=TABLES[name].family).fit(*load_table(TABLES[name]))
    assert selector.is_optimal_
    assert selector.aic_ == pytest.approx(LOWEST_AIC[name], abs=1e-3)


def test_a_search_that_is_cut_short_beats_stepwise_and_says_why():
    X, y = load_table(TABLES["attrition_one_hot"])
    with ticking_clock(), pytest.warns(UserWarning, match="max_time") as caught:
        selector = AICSubsetSelector(family="binomial", max_time=3).fit(X, y)
    assert selector.aic_ <= 912.0181  # MASS's stepAIC
    assert selector.aic_ - 904.9582 <= selector.optimality_gap_ < 100
    assert any(name in str(warning.message) for warning in caught for name in X)


def test_slow_separated_fits_are_weighed_unasked_only_if_they_are_few():
    X, y = load_table(TABLES["wine"])
    selector = AICSubsetSelector(family="multinomial")
    assert np.isnan(selector.fit(X, y).importance_).all()
    assert np.isfinite(selector.fit(X.iloc[:, 6:], y).importance_).all()


def test_the_choice_of_weights_fits_nothing_past_the_deadline():
    X, y = load_table(TABLES["wine"])
    options = read_options(AICSubsetSelector(family="multinomial").get_params())
    problem = prepare(options, read_dataset(options, X, y, None), Control(60, 1, 0))
    assert choose_weighing(options, problem.fitters, problem.space, Clock(0)) == [Method.LIST]
    assert choose_weighing(options, problem.fitters, problem.space, Clock()) == [None]
