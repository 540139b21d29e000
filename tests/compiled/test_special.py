"""The special functions, against SciPy's."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from subfit.compiled import compiled, run
from subfit.compiled.special import arccotangent, factorial_rest, normal_hazard_excess, stirling


@compiled
def _all(x, out, scratch):
    normal_hazard_excess(x, out[0], scratch[0])
    arccotangent(x, out[1], scratch[0])
    factorial_rest(x, out[2], scratch)
    stirling(x, out[3:])
    return 0


def values(x):
    run(_all, np.array(x, float), out := np.empty((6, len(x))), np.empty((3, len(x))))
    return out


def test_the_normal_hazard_and_the_arccotangent_keep_their_digits_everywhere():
    x = np.append([0, 1], np.geomspace(1e-9, 1e100, 20_000))
    excess, angle, *_ = values(x)
    assert_allclose(x + excess, (2 / np.pi) ** 0.5 / special.erfcx(x / 2**0.5), rtol=3e-15)
    far = x[x > 1e4]
    assert_allclose(excess[x > 1e4], 1 / (far + 2 / far), rtol=3e-15)
    assert_allclose(angle, np.arctan2(1, x), rtol=1e-15)


def test_stirlings_remainder_completes_lgamma_digamma_and_trigamma():
    x = np.append([8, np.nextafter(8, 0)], np.geomspace(1e-12, 1e12, 20_000))
    value, slope, bend = values(x)[3:]
    leading = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    assert_allclose(leading + value, special.gammaln(x), rtol=1e-14, atol=1e-14)
    assert_allclose(np.log(x) - 0.5 / x + slope, special.digamma(x), rtol=1e-14, atol=1e-14)
    assert_allclose(1 / x + 0.5 / x**2 + bend, special.polygamma(1, x), rtol=1e-13)


def test_factorials_are_right_in_the_table_and_past_it():
    for y in (np.arange(128.0), np.arange(129.0), np.arange(0, 50, 0.25)):
        assert_allclose(values(y)[2] + y * np.log1p(y) - y - 1, special.gammaln(y + 1), atol=5e-13)
