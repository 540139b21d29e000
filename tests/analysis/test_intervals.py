import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import subfit
from tests.analysis.support import fit_flights, flights, mixed, ordinal
from tests.support import DELAYS

R = json.loads(Path(__file__).with_name("intervals.json").read_text())
Z = norm.ppf(0.975)


def bounds(result, data):
    """The predictions, their lower bounds and their upper ones, each (n, K)."""
    frame = result.predict(data, interval=True).to_pandas()
    names = [name.removesuffix("_low") for name in frame if name.endswith("_low")]
    return [frame[[name + end for name in names]].to_numpy() for end in ("", "_low", "_high")]


def delta_errors(result, data):
    """By central differences of the predictions in the reported coefficients."""
    document, slopes = result.document, []
    estimates = np.array([c.estimate for c in document.coefficients])

    def predicted(point):
        moved = [
            c.model_copy(update={"estimate": e}) for c, e in zip(document.coefficients, point, strict=True)
        ]
        plain = document.model_copy(update={"coefficients": moved, "working": None})
        return subfit.Result(plain).predict(data).to_pandas().filter(regex="^p_|^mean$").to_numpy()

    for step in 1e-6 * np.eye(len(estimates)):
        slopes.append((predicted(estimates + step) - predicted(estimates - step)) / 2e-6)
    return np.sqrt(np.einsum("ank,ab,bnk->nk", slopes, np.array(document.covariance), slopes))


@pytest.mark.parametrize("family", ["baseline", "cumulative"])
def test_a_binary_interval_is_glms_on_the_link_scale(family, tmp_path):
    frame = flights().assign(late=lambda f: ~f.delay.isin(["early", "on_time"]))
    formula = "late ~ hour + np.log(distance) * origin + C(month)"
    subfit.fit(frame, formula, family=family, method="exact", level=0.9, output=tmp_path / "r.json")
    _, low, high = bounds(subfit.load(tmp_path / "r.json"), frame[::800])
    np.testing.assert_allclose([low[:, 1], high[:, 1]], [R["binary_low"], R["binary_high"]], 1e-6)
    np.testing.assert_allclose([low[:, 0], high[:, 0]], [1 - high[:, 1], 1 - low[:, 1]])


@pytest.mark.parametrize(("family", "link"), [("poisson", None), ("binomial", "cloglog")])
def test_other_links_have_their_own_scale(family, link):
    rank = flights().delay.map(DELAYS.index).astype(int) + 1
    frame = flights().assign(y=rank > 2 if link else rank)
    keys = {"family": family, "link": link, "method": "exact", "errors": "model"}
    _, low, high = bounds(subfit.fit(frame, "y ~ hour + origin + C(month)", **keys), frame[::800])
    np.testing.assert_allclose(np.append(low[:, -1], high[:, -1]), R[family], 1e-6)


def test_a_level_with_no_events_has_no_upper_bound():
    frame = ordinal(800).assign(y=lambda f: f.y.where(f.g != "c", 0))
    found = bounds(subfit.fit(frame, "y ~ x + g", family="poisson"), {"x": 0, "g": "c"})
    assert np.ravel(found).tolist() == [0, 0, np.inf]


def test_ordinal_intervals_are_clms():
    shared = ["np.log(distance)", "origin", "np.log(distance):origin", "C(month)"]
    result = fit_flights("cumulative", "delay ~ hour + np.log(distance) * origin + C(month)", shared=shared)
    _, low, high = bounds(result, flights()[::800])
    np.testing.assert_allclose([low.ravel(), high.ravel()], [R["ordinal_low"], R["ordinal_high"]], 1e-6)


@pytest.mark.parametrize(
    "keys",
    [
        {"family": "baseline", "reference": 2, "shared": ["h"], "extra_terms": {3: ["z"]}},
        {"family": "adjacent", "shared": ["x", "g"], "errors": "robust"},
        {"family": "continuation", "method": "two_step", "sample_size": 2000},
    ],
    ids=lambda keys: keys["family"],
)
def test_intervals_follow_the_delta_method_with_two_coded_factors(keys):
    frame = ordinal(6000).assign(h=lambda f: (f.index % 8).astype(str))
    result = subfit.fit(frame, "y ~ x + g + h", **keys)
    share, low, high = bounds(result, frame[:300])
    reach = Z * delta_errors(result, frame[:300]) / (share * (1 - share))
    np.testing.assert_allclose([low, high], expit([logit(share) - reach, logit(share) + reach]), 1e-6)


def test_a_mixtures_mean_has_the_error_of_its_proportions_too():
    frame = mixed(1500)
    result = subfit.fit(frame, "y ~ x + flag", family="mixture", components=2)
    mean, low, high = bounds(result, frame[:20])
    reach = Z * delta_errors(result, frame[:20])
    np.testing.assert_allclose([mean - low, high - mean], [reach, reach], 1e-5)


@pytest.mark.parametrize("terms", ["t", "t * g", "year + I(year**2) + I(year**3)"])
def test_intervals_keep_their_digits_far_from_the_origin(terms, tmp_path):
    near = ordinal(3000).assign(t=lambda f: (4 * f.x).round(), year=lambda f: (3 * f.x).round())
    far = near.assign(t=near.t + 1_700_000_000, year=near.year + 2020)
    subfit.fit(far, f"y ~ {terms}", family="baseline", output=tmp_path / "r.json")
    expected = bounds(subfit.fit(near, f"y ~ {terms}", family="baseline"), near[:50])
    np.testing.assert_allclose(bounds(subfit.load(tmp_path / "r.json"), far[:50]), expected, 1e-4)


def test_far_out_a_doubtful_slope_leaves_every_class_possible():
    frame = pd.DataFrame({"y": [0, 1, 2] * 40 + [1, 2, 2], "noise": [-1, 1] * 60 + [1, 1, 1]})
    result = subfit.fit(frame, "y ~ noise", family="baseline")
    assert all(abs(c.z) < 1.5 for c in result.document.coefficients if c.kind == "slope")
    share, low, high = bounds(result, {"noise": [-1e6, -2000, 2000, 1e6]})
    assert share.max(axis=1).min() > 1 - 1e-12
    np.testing.assert_allclose([low, 1 - high], 0, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_separated_level_has_no_bounds_but_0_and_1(classes):
    frame = ordinal(2000).assign(y=lambda f: f.y.where(f.g != "c", 0).clip(upper=classes - 1))
    _, low, high = found = np.array(bounds(subfit.fit(frame, "y ~ x + g", family="cumulative"), frame))
    rest = frame[frame.g != "c"]
    assert (low[frame.g == "c"] == 0).all() and (high[frame.g == "c"] == 1).all()
    np.testing.assert_allclose(
        found[:, rest.index], bounds(subfit.fit(rest, "y ~ x + g", family="cumulative"), rest), 1e-5
    )


def test_bounds_are_null_where_the_prediction_is():
    result = subfit.fit(
        ordinal(2000).assign(copy=lambda f: f.x), "y ~ x + copy", family="cumulative", shared="none"
    )
    share, low, high = bounds(result, pd.DataFrame({"x": [-200, 0, np.nan, np.inf, 200], "copy": 0}))
    assert np.isnan(share[:, 0]).tolist() == [True, False, True, True, True]
    assert (np.isnan(low) == np.isnan(share)).all() and (np.isnan(high) == np.isnan(share)).all()
    assert (low[1] < share[1]).all() and (share[1] < high[1]).all()
