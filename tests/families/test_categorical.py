"""The four links, far into their tails too."""

import numpy as np
import pytest

from tests.families.terms import derivatives
from tests.tables import LINKS, link


@pytest.mark.parametrize("name", LINKS)
def test_probabilities_logits_and_density_agree(name):
    family, shares = link(name, 4), np.array([0.1, 0.2, 0.3, 0.4])
    eta = np.repeat(family.logits(shares)[:, None], 4, axis=1)
    np.testing.assert_allclose(family.outcomes(eta)[:, 0], shares)
    np.testing.assert_allclose(derivatives(family, eta, np.arange(4)).log_density, np.log(shares))


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("size", [150.0, 1e4])
def test_huge_predictors_stay_finite_and_exact(name, size):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        terms = derivatives(link(name, 2), np.array([[size, size, -size, -size]]), np.array([0, 1, 0, 1]))
        np.testing.assert_allclose(terms.log_density, [0, -size, -size, 0], atol=1e-12)
        np.testing.assert_allclose(terms.score[0], [0, -1, 1, 0], atol=1e-12)
        np.testing.assert_allclose(terms.diagonal, 0, atol=1e-12)
