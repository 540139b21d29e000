"""`models` and `fit_many`: each fit is the one that it would be alone, for the reads of the slowest."""

import numpy as np
import pytest

import subfit
from subfit.sets import fitting
from tests.sets.support import assert_close, assert_same, grouped, written

NESTED = {
    "one": "y ~ x",
    "two": "y ~ x + w",
    "three": "y ~ x + w + g",
    "four": "y ~ x + w + g + z",
    "five": "y ~ x * g + w + z",
}
FRAME = grouped({"all": 3000})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return written(grouped({"all": 2_000_000}), tmp_path_factory.mktemp("sets") / "large.parquet")


@pytest.mark.parametrize(
    "keys", [{"sample_size": 50_000}, {"method": "exact"}, {"sample_size": 50_000, "clusters": "site"}]
)
def test_nested_models_share_their_passes(large, keys):
    results = subfit.fit_many(large, NESTED, family="binomial", **keys)
    alone = {
        name: subfit.fit(large, formula, family="binomial", complete="z", **keys)
        for name, formula in NESTED.items()
    }
    assert results.document.passes <= 1.2 * max(fit.document.passes for fit in alone.values())
    for name, formula in NESTED.items():
        exact = subfit.fit(
            large, formula, family="binomial", filter="z == z", method="exact", clusters=keys.get("clusters")
        )
        assert_close(results[name], exact)


def test_models_use_the_same_rows_unless_told_not_to():
    results = subfit.fit_many(FRAME, NESTED, family="binomial")
    assert list(results) == list(NESTED)
    assert_same(results["one"], subfit.fit(FRAME.dropna(), "y ~ x", family="binomial"))
    assert results["one"].document.rows.missing_by_column == {"z": FRAME.z.isna().sum()}
    assert subfit.compare(results).p_value.notna().tolist() == [False, True, True, True, True]
    own = subfit.fit_many(FRAME, NESTED, family="binomial", complete=[])
    assert [fit.document.rows.used for fit in own.values()] == [3000] * 3 + [FRAME.z.count()] * 2


def test_a_members_job_repeats_its_fit_and_its_margins_use_its_rows():
    small = subfit.fit_many(FRAME, NESTED, family="binomial")["one"]
    assert_same(subfit.run(small.to_dict()["job"], data=FRAME), small)
    assert small.margins().estimate.iloc[1] == pytest.approx(FRAME.dropna().y.mean())
    assert small.evaluate(FRAME[["x", "y"]]).rows.used == len(FRAME)


def test_models_may_differ_in_family_method_and_errors():
    models = {
        "ordinal": {"formula": "grade ~ x + g", "family": "cumulative"},
        "counts": {"formula": "count ~ x", "family": "poisson", "clusters": "site"},
        "mixed": {"formula": "spend ~ x", "family": "mixture", "components": 2},
        "sampled": {"formula": "y ~ x", "family": "binomial", "method": "two_step", "sample_size": 500},
    }
    results = subfit.fit_many(FRAME, models)
    for name, keys in models.items():
        assert_same(results[name], subfit.fit(FRAME, **keys))


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ x + nope", "nope"),
        ("y ~ np.log(x) + z", "np.log"),
        ("one ~ x + z", "on every usable row"),
        ("y ~ x + empty", "No rows are left"),
    ],
)
def test_a_model_that_fails_gets_its_reason_and_costs_the_others_no_rows(formula, reason):
    with pytest.warns(subfit.SubfitWarning, match="bad could not be fitted"):
        results = subfit.fit_many(
            FRAME.assign(one=1, empty=np.nan), {"bad": formula, "good": "y ~ x"}, family="binomial"
        )
    assert list(results) == ["good"]
    assert reason in results.failed["bad"]
    assert_same(results["good"], subfit.fit(FRAME, "y ~ x", family="binomial"))
    with pytest.raises(KeyError, match="could not be fitted"):
        results["bad"]


def test_each_model_has_its_own_limit_on_passes(large):
    models = {"short": {"formula": "y ~ x", "max_passes": 1}, "long": "y ~ x + w"}
    results = subfit.fit_many(large, models, family="binomial", method="exact")
    assert list(results) == ["long"]
    assert "max_passes" in results.failed["short"]


def test_with_no_fit_at_all_the_first_reason_is_the_error():
    with pytest.raises(subfit.JobError, match=r"In the model 'a'.*nope"):
        subfit.fit_many(FRAME, {"a": "y ~ nope", "b": "y ~ nor"}, family="binomial")


def test_models_that_would_outgrow_memory_take_turns(monkeypatch):
    together = subfit.fit_many(FRAME, NESTED, family="binomial")
    monkeypatch.setattr(fitting, "MODEL_VALUES", 1)
    apart = subfit.fit_many(FRAME, NESTED, family="binomial")
    assert apart.document.passes > 3 * together.document.passes
    for name in NESTED:
        assert_same(apart[name], together[name])


@pytest.mark.parametrize(
    ("models", "keys", "message"),
    [
        ({}, {}, "models should give"),
        (["y ~ x"], {}, "models should give"),
        ({"a": 3}, {}, "should be a formula"),
        ({"a": {"formula": "y ~ x", "filter": "x > 0"}}, {}, "cannot have its own filter"),
        ({"a": {"formula": "y ~ x", "by": "g"}}, {}, "cannot have its own by"),
        ({"a": {"formual": "y ~ x"}}, {}, "In the model 'a': Unknown key.*formula"),
        ({1: "y ~ x", "1": "y ~ w"}, {}, "same name"),
        ({"a": "y ~ x"}, {"save_sample": "rows.parquet"}, "Fit that one alone"),
    ],
)
def test_a_bad_set_is_refused(models, keys, message):
    with pytest.raises(subfit.JobError, match=message):
        subfit.fit_many(FRAME, models, family="binomial", **keys)
