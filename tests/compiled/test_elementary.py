"""The series that the certificate and the fits of nodes rest on."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import xlog1py

from sk_aic._compiled.elementary import exp_in_place, log_in_place
from sk_aic._search.glm.certificate import growing, shrinking


def test_exp_is_accurate():
    row = -np.geomspace(1e-12, 700, 2000)
    expected = np.exp(row)
    exp_in_place(row)
    assert_allclose(row, expected, rtol=1e-15)


def test_log_is_accurate():
    row = np.append(np.geomspace(1e-300, 1e300, 1000), np.linspace(0.5, 2, 1000))
    expected = np.log(row)
    log_in_place(row)
    assert_allclose(row, expected, rtol=1e-15)


def curvature(move):
    return 2 * (xlog1py(1 + move, move) - move) / move**2


def test_the_parabolas_lie_above_the_divergence():
    falls, rises = np.linspace(0.05, 1, 500), np.geomspace(0.01, 1e4, 500)
    assert (shrinking(falls) >= curvature(-falls) - 1e-12).all()
    assert (np.vectorize(growing)(rises) >= curvature(rises)).all()
