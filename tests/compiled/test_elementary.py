import numpy as np
from scipy.stats import kstest

from subfit.compiled import compiled, run
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.numerics.sampling import uniforms


@compiled
def each(function, values):
    for i in range(len(values)):
        values[i] = function(values[i])
    return 0


def mapped(function, values):
    run(each, function, out := np.array(values, float))
    return out


def test_exp_and_log_are_within_two_ulps():
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-1, 1, 10**5) * scale for scale in (1e-9, 1, SAFE_EXPONENT)])
    np.testing.assert_array_max_ulp(mapped(exp, x), np.exp(x), 2)
    np.testing.assert_array_max_ulp(mapped(log, np.exp(2 * x)), np.log(np.exp(2 * x)), 2)


def test_exp_saturates_and_keeps_nan():
    low, high, one, nan = mapped(exp, [-np.inf, 1e300, 0, np.nan])
    np.testing.assert_array_max_ulp([low, high], np.exp([-SAFE_EXPONENT, SAFE_EXPONENT]), 2)
    assert one == 1 and np.isnan(nan)


def test_uniforms_are_uniform_and_unrelated_across_rows_draws_and_seeds():
    position = np.arange(200_000)
    streams = [uniforms(0, 0, position + 1), uniforms(0, 0, position + 2**32)]
    streams += [uniforms(seed, draw, position) for seed in (0, 1) for draw in (0, 1)]
    assert min(kstest(each, "uniform").pvalue for each in streams) > 0.001
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 4 / len(position) ** 0.5
