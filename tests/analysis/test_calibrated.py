"""Averages from a calibrated sample, against those from every row."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import subfit
from subfit.analysis.averaging import answers, calibrated, estimates, outliers, sample
from tests.analysis.support import mixed, ordinal
from tests.servers import Servers

ROWS, TOLERANCE = 40_000, answers.TOLERANCE


@cache
def fitted(family):
    frame = (mixed if family == "mixture" else ordinal)(ROWS)
    frame = frame.assign(w=np.exp(frame.z), site=np.minimum(frame.index // 300, 1) + frame.index // 20_000)
    frame.loc[::100, "x"], frame.loc[:2, "w"] = np.nan, 3000
    keys = {"components": 2} if family == "mixture" else {"sampling_weights": "w"}
    return subfit.fit(frame, "y ~ x * flag + np.log(z) + g", family=family, **keys)


@pytest.fixture
def sampled(monkeypatch):
    """Asks a question as if the data were large. It also gives the averages that were left in doubt."""

    def ask(question):
        doubtful, exact = [], calibrated.from_every_row
        with monkeypatch.context() as patch:
            for name, value in {"EXACT_WORK": 0, "SAMPLE_ROWS": 4000, "FULL_TOLERANCE_ROWS": 1}.items():
                patch.setattr(answers, name, value)
            patch.setattr(
                calibrated, "from_every_row", lambda *given: doubtful.append(given[2]) or exact(*given)
            )
            return question(), doubtful[0]

    return ask


@pytest.mark.parametrize(
    ("family", "question"),
    [
        ("cumulative", lambda result: result.effects()),
        ("baseline", lambda result: result.effects(variables=["g", "z"], by="site")),
        ("baseline", lambda result: result.margins(at={"x": np.linspace(-3, 3, 12)})),
        ("mixture", lambda result: result.margins(at={"g": list("abcdefgh"), "z": [1, 3]})),
    ],
)
def test_a_sample_is_within_its_tolerance_of_every_row(family, question, sampled):
    exact, (table, doubtful) = question(fitted(family)), sampled(lambda: question(fitted(family)))
    assert len(doubtful) <= 1
    labels = table.select_dtypes(exclude=float).columns
    pd.testing.assert_frame_equal(table[labels], exact[labels])
    assert 0 < (abs(table.estimate - exact.estimate) / exact.std_error).max() < 3 * TOLERANCE
    np.testing.assert_allclose(table.std_error, exact.std_error, 0.03)


def test_the_sampling_variance_is_right_and_is_in_the_standard_error(sampled, monkeypatch):
    """With no controls and no limit on it, the error is as large as the fit's own."""
    result, at = fitted("cumulative"), {"z": 3}
    exact = result.margins(at=at)
    monkeypatch.setattr(answers, "TOLERANCE", 1e9)
    monkeypatch.setattr(answers, "choose_controls", lambda *_: [])
    monkeypatch.setattr(calibrated, "GRADIENT_NOISE", 1e9)
    tables = []
    for stream in range(40):
        monkeypatch.setattr(sample, "DRAW", stream)
        tables.append(sampled(lambda: result.margins(at=at))[0])
    added = np.array([table.std_error**2 - exact.std_error**2 for table in tables])
    squares = np.array([(table.estimate - exact.estimate) ** 2 for table in tables])
    assert 0.5 < squares.sum() / added.sum() < 1.6  # a chi-squared on 40 or more degrees of freedom


def test_an_average_in_doubt_is_taken_from_every_row(sampled, monkeypatch):
    result = fitted("cumulative")
    monkeypatch.setattr(answers, "choose_controls", lambda *_: [])
    table, doubtful = sampled(lambda: result.margins(at={"z": [1, 3]}))
    assert len(doubtful) == 2
    pd.testing.assert_frame_equal(table, result.margins(at={"z": [1, 3]}))


def test_one_row_outside_the_sample_can_make_an_effect_undefined(sampled):
    frame = ordinal(ROWS).assign(copy=lambda f: 2 * f.x)
    frame.loc[7, "z"] = 0
    result = subfit.fit(frame, "y ~ x + copy + np.sqrt(z) + I(flag + x > 1) + g", family="cumulative")
    table = sampled(result.effects)[0]
    assert table.status.tolist() == result.effects().status.tolist()
    assert set(table.status[table.column == "z"]) == {"undefined"} and "aliased" in set(table.status)


def test_averages_that_are_taken_in_turns_are_the_same(sampled, monkeypatch):
    result = fitted("cumulative")
    whole = result.effects(variables="g"), sampled(lambda: result.effects(variables="g"))[0]
    monkeypatch.setattr(estimates, "SUMMARY_VALUES", 200)
    pd.testing.assert_frame_equal(result.effects(variables="g"), whole[0])
    pd.testing.assert_frame_equal(sampled(lambda: result.effects(variables="g"))[0], whole[1])


def test_a_sample_is_drawn_from_files_of_differing_types_and_from_converted_columns(sampled, tmp_path):
    frame = ordinal(ROWS).assign(t=lambda f: pd.Timestamp("2020-01-01") + f.index * pd.Timedelta("10min"))
    result = subfit.fit(frame, 'y ~ x * flag + bs(z, df=4) + I(g == "b") + C(month(t))', family="cumulative")
    frame = frame.assign(flag=1 * frame.flag).drop(columns="y")
    frame[::2].astype({"x": "float32", "g": "category"}).to_parquet(tmp_path / "a.parquet", index=False)
    frame[1::2].to_parquet(tmp_path / "b.parquet", index=False)
    exact, (table, doubtful) = result.effects(tmp_path), sampled(lambda: result.effects(tmp_path))
    assert not doubtful and table.status.tolist() == exact.status.tolist()
    assert 0 < (abs(table.estimate - exact.estimate) / exact.std_error).max() < 3 * TOLERANCE


@pytest.mark.parametrize(("family", "base"), [("cumulative", "a"), ("baseline", "low")])
def test_a_sample_of_separated_data_holds_the_levels_at_fault(family, base, sampled):
    frame = ordinal(ROWS).assign(h=lambda f: np.where(f.flag, "u", "v"))
    frame.loc[:2, ["g", "y"]], frame.loc[3:4, ["h", "y"]] = ["low", 0], ["high", 3]
    result = subfit.fit(frame, "y ~ x + g + h", family=family, factors={"g": base})
    for question in (result.effects, lambda: result.margins(at={"g": ["b", "low"]})):
        exact, (table, doubtful) = question(), sampled(question)
        assert len(doubtful) <= 1 and table.status.tolist() == exact.status.tolist()
        assert {"ok", "separated"} == set(table.status)
        assert not (abs(table.estimate - exact.estimate) > 3 * TOLERANCE * exact.std_error + 1e-9).any()
        np.testing.assert_allclose(table.std_error, exact.std_error, 0.03, 1e-9)


def test_a_count_with_a_long_tail_is_within_the_tolerance(sampled):
    frame = ordinal(ROWS).assign(
        y=lambda f: np.random.default_rng(0).poisson(np.exp(1.5 * f.x + (f.g == "b")))
    )
    result = subfit.fit(frame, "y ~ x + g", family="poisson")
    exact, table = result.effects(), sampled(result.effects)[0]
    assert exact.estimate[0] == pytest.approx(result.tidy().estimate[1] * frame.y.mean(), 1e-6)
    assert (abs(table.estimate - exact.estimate) / exact.std_error).max() < 3 * TOLERANCE
    np.testing.assert_allclose(table.std_error, exact.std_error, 0.03)


def wild_values(frame, random):
    frame.loc[[5, 7000, 30_001], "x"] = 24, 25, 26
    mean = np.exp(0.05 * frame.x * (1 + frame.g.map("abcdefgh".index).astype(int)))
    return frame.assign(y=random.poisson(mean)), "y ~ x * g + z"


def rare_level(frame, random, levels=3, rare=1):
    h = random.choice(np.delete(np.arange(levels), rare), ROWS)
    h[1000:1004] = rare
    mean = np.exp(0.3 * frame.x + (h == rare) * (7 + frame.x))
    return frame.assign(h=h, y=random.poisson(mean)), "y ~ x + z + g + C(h)"


def rare_combination(frame, random):
    flags = random.random((3, ROWS)) < 0.05
    counts = random.poisson(np.exp(4 * flags.sum(axis=0) + 0.5 * frame.x + 0.1 * frame.z - 4))
    return frame.assign(a=flags[0], b=flags[1], c=flags[2], y=counts), "y ~ x + z + g + a + b + c"


@pytest.mark.parametrize(
    "make",
    [wild_values, rare_level, partial(rare_level, rare=0), partial(rare_level, levels=30), rare_combination],
)
def test_a_few_rows_that_decide_an_average_are_not_missed(make, sampled, tmp_path):
    frame, formula = make(ordinal(ROWS), np.random.default_rng(0))
    frame.assign(row=frame.index).to_parquet(tmp_path / "a.parquet", row_group_size=10_000)
    result = subfit.fit(tmp_path / "a.parquet", formula, family="poisson", errors="model", filter="row > 2")
    question = partial(result.effects, variables=["x", "z", "g"])
    exact, (table, doubtful) = question(), sampled(question)
    assert len(doubtful) <= 1
    assert (abs(table.estimate - exact.estimate) / exact.std_error).max() < 3 * TOLERANCE
    np.testing.assert_allclose(table.std_error, exact.std_error, 0.03)


def test_rare_events_leave_each_groups_standard_error_within_a_few_percent(sampled, monkeypatch):
    random = np.random.default_rng(0)
    flags, z = random.random((3, 200_000)) < 0.05, random.normal(size=200_000)
    events = random.logistic(size=200_000) < 4 * flags.sum(axis=0) + z - 11
    frame = pd.DataFrame(flags.T, columns=[*"abc"]).assign(y=events, z=z, site=np.arange(200_000) % 3)
    result = subfit.fit(frame, "y ~ z + a + b + c", family="binomial")
    exact = result.effects(variables="z", by="site")
    for stream in range(8):
        monkeypatch.setattr(sample, "DRAW", stream)
        table, doubtful = sampled(lambda: result.effects(variables="z", by="site"))
        assert not doubtful
        np.testing.assert_allclose(table.std_error, exact.std_error, 0.03)


def test_outliers_that_are_too_many_are_sampled_without_bias(sampled, monkeypatch):
    """With no controls to hide a wrong weight, and with fences that leave out most rows."""
    result, at = fitted("cumulative"), {"z": 3}
    exact = result.margins(at=at)
    monkeypatch.setattr(answers, "TOLERANCE", 1e9)
    monkeypatch.setattr(answers, "choose_controls", lambda *_: [])
    monkeypatch.setattr(calibrated, "GRADIENT_NOISE", 1e9)
    monkeypatch.setattr(outliers, "FEW", 600)
    tables = []
    for stream in range(20):
        monkeypatch.setattr(sample, "DRAW", stream)
        monkeypatch.setattr(outliers, "PRIORITY", 100 + stream)
        tables.append(sampled(lambda: result.margins(at=at))[0])
    found = np.array([table.estimate for table in tables])
    spread = found.std(axis=0, ddof=1)
    assert spread.all() and (abs(found.mean(axis=0) - exact.estimate) < 3.5 * spread / 20**0.5).all()


def test_a_cluster_gives_the_same_averages(sampled, tmp_path):
    result = fitted("cumulative")
    local = result.margins(by="site"), sampled(lambda: result.effects(by="flag"))[0]
    with Servers(tmp_path) as servers:
        servers.start_worker()
        remote = sampled(lambda: result.effects(by="flag", scheduler=servers.address))[0]
        pd.testing.assert_frame_equal(result.margins(by="site", scheduler=servers.address), local[0])
    pd.testing.assert_frame_equal(remote, local[1])
