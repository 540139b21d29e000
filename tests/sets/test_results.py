"""One document for a set, which every command accepts."""

import json

import jsonschema
import pandas as pd
import pytest
from click.testing import CliRunner
from referencing import Registry, Resource

import subfit
from subfit.cli.commands import cli
from subfit.document.sets import json_schema
from tests.sets.support import grouped
from tests.support import ROOT

HOSTILE = "<script>alert(1)</script>"
FRAME = grouped({"CA": 900, HOSTILE: 500})
MODELS = {"small": "y ~ x", "large": "y ~ x + g + z"}
JOB = """
data: {path: rows.csv}
model:
  family: binomial
models:
  small: y ~ x
  large:
    formula: y ~ x + g + z
    link: logit
output: set.json
"""


@pytest.fixture(scope="module")
def both():
    return subfit.fit_many(FRAME, MODELS, family="binomial", by="state")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("rows.csv", index=False)
    (tmp_path / "job.yaml").write_text(JOB)
    return lambda *words: CliRunner().invoke(cli, words)


def test_a_set_is_saved_and_loaded_whole(both, tmp_path):
    both.save(tmp_path / "set.json")
    loaded = subfit.load(tmp_path / "set.json")
    assert list(loaded) == [(name, state) for name in MODELS for state in (HOSTILE, "CA")]
    assert loaded.to_json() == both.to_json()
    assert loaded["small/CA"] is loaded["small", "CA"]
    assert ("small", "TX") not in loaded


def test_the_published_schema_describes_a_set(both):
    published, single = (
        json.loads((ROOT / "docs" / f"{name}.schema.json").read_text()) for name in ("set", "result")
    )
    assert published == json_schema(), "Run the commands in docs/architecture.md"
    registry = Registry().with_resource("result.schema.json", Resource.from_contents(single))
    jsonschema.validate(json.loads(both.to_json()), published, registry=registry)


def test_tidy_names_each_rows_model_and_group(both):
    tidy = both.tidy("odds_ratios")
    assert list(tidy)[:3] == ["model", "state", "term"]
    own = tidy[(tidy.model == "large") & (tidy.state == "CA")].iloc[:, 2:].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, both["large", "CA"].tidy("odds_ratios"))


def test_models_are_compared_within_groups(both):
    compared = subfit.compare(both)
    alone = subfit.compare(both["small", "CA"], both["large", "CA"])
    assert compared.p_value["large", "CA"] == alone.p_value[1]
    assert compared.p_value["small"].isna().all()
    groups = subfit.compare(subfit.fit(FRAME, "y ~ x", family="binomial", by="state"))
    assert groups.p_value.isna().all()
    assert groups.note.str.contains("cannot be compared").all()


def test_each_row_is_predicted_by_its_own_group_in_every_model(both):
    new = FRAME.head(50).set_index(pd.RangeIndex(100, 150))
    predicted = both.predict(new, interval=True, keep="x", filter="w > -1").to_pandas()
    assert list(predicted.index) == list(new.index[new.w > -1])
    for (name, state), fit in both.items():
        own = (
            fit.predict(new[(new.state == state) & (new.w > -1)], interval=True)
            .to_pandas()
            .add_prefix(f"{name}_")
        )
        pd.testing.assert_frame_equal(predicted.loc[own.index, own.columns], own, check_dtype=False)


def test_rows_of_an_unknown_group_or_of_none(both):
    new = {"x": [0, 0, 0], "g": ["a"] * 3, "z": [0, 0, 0], "state": [None, "CA", "TX"]}
    with pytest.raises(subfit.DataError, match="'TX' at row 2, which is not one of the groups"):
        both.predict(new)
    table = both.predict(new, unseen="null")
    assert table["small_p_1"].is_null().to_pylist() == [True, False, True]
    assert table.schema.metadata[b"incomplete"] == b"2"


def test_groups_that_are_numbers_may_be_typed_as_text():
    results = subfit.fit(FRAME.assign(year=2020 + FRAME.site % 2), "y ~ x", family="binomial", by="year")
    assert results["2021"] is results[2021]
    assert results.predict({"x": [1], "year": ["2021"]})["p_1"] == results[2021].predict({"x": [1]})["p_1"]


def test_pages_keep_labels_as_text(both, tmp_path):
    both.report(tmp_path / "set.html")
    for page in ((tmp_path / "set.html").read_text(), subfit.table(both, "html"), both._repr_html_()):
        assert "<script" not in page
        assert "large/&lt;script&gt;" in page


@pytest.mark.parametrize(("options", "one"), [((), "small"), (("--set", "model.by=state"), "small/CA")])
def test_the_commands(command, tmp_path, options, one):
    assert "Model:    large" in command("check", "job.yaml", *options).stdout
    assert "Wrote" in command("run", "job.yaml", *options).stderr
    assert json.loads((tmp_path / "set.json").read_text())["fits"][0]["model"] == "small"
    assert one in command("compare", "set.json").stdout
    assert one in command("compare", "set.json", "--table", "markdown").stdout
    assert command("predict", "set.json", "rows.csv", "-o", "out.csv").exit_code == 0
    assert pd.read_csv("out.csv").large_p_1.mean() == pytest.approx(FRAME.dropna().y.mean())
    assert command("predict", "set.json", "rows.csv", "-o", "out.csv", "--fit", "large").exit_code == 0
    assert pd.read_csv("out.csv").filter(like="p_1").mean().tolist() == pytest.approx(
        [FRAME.dropna().y.mean()]
    )
    for words, text in (((), "Comparison"), (("--fit", one), "Outcome")):
        assert command("report", "set.json", *words).exit_code == 0
        assert text in (tmp_path / "report.html").read_text()
    assert "--fit" in command("evaluate", "set.json", "rows.csv").stderr
    assert json.loads(command("evaluate", "set.json", "rows.csv", "--fit", one).stdout)["rows"][
        "used"
    ] == len(FRAME)
    assert "Choose one of" in command("report", "set.json", "--fit", "nope").stderr


@pytest.mark.parametrize(
    ("wrong", "right", "line"),
    [("link: logat", "link: logit", 9), ("y ~ nope\n", "y ~ x\n", 6), ("binomal", "binomial", 4)],
)
def test_a_fault_cites_the_line_of_the_model_that_has_it(command, tmp_path, wrong, right, line):
    (tmp_path / "job.yaml").write_text(JOB.replace(right, wrong))
    assert f"job.yaml, line {line}: In the model" in command("check", "job.yaml").stderr


def test_any_key_of_one_model_can_be_set_from_the_command(command, tmp_path):
    options = "--set", "models.small.link=probit", "--set", "models.large.factors.g=b"
    assert command("run", "job.yaml", *options).exit_code == 0
    small, large = (fit.document for fit in subfit.load(tmp_path / "set.json").values())
    assert (small.job.model.formula, small.job.model.link) == ("y ~ x", "probit")
    assert (large.job.model.link, large.design.factor_levels["g"][0]) == ("logit", "b")


def test_sets_that_were_fitted_apart_are_compared_within_groups(both, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.dropna().to_parquet("rows.parquet")
    sets = {name: subfit.fit("rows.parquet", f, family="binomial", by="state") for name, f in MODELS.items()}
    pd.testing.assert_frame_equal(subfit.compare(sets), subfit.compare(both), rtol=1e-6)
    expected = subfit.compare(both).lr_statistic["large", "CA"]
    assert subfit.compare(*sets.values()).lr_statistic["(2)", "CA"] == pytest.approx(expected)
    assert "large: CA" in subfit.table(sets)
    for name, each in sets.items():
        each.save(name)
    page = CliRunner().invoke(cli, ["compare", *sets]).output
    assert f"{expected:.2f}" in next(line for line in page.splitlines() if line.startswith("large/CA"))


def test_a_set_of_models_is_compared_with_one_more_fit():
    rows = FRAME.dropna()
    models = subfit.fit_many(rows, MODELS, family="binomial")
    more = subfit.fit(rows, "y ~ x + g + z + w", family="binomial")
    compared = subfit.compare(models, more)
    assert list(compared.index) == ["(1): small", "(1): large", "(2)"]
    assert compared.lr_statistic["(2)"] == pytest.approx(2 * (more.llf - models["large"].llf))


def test_a_group_has_the_rows_of_its_filter_however_that_is_spelt(tmp_path):
    FRAME.to_parquet(path := tmp_path / "rows.parquet")
    group = subfit.fit(path, "y ~ x", family="binomial", by="state")["CA"]
    alone = subfit.fit(path, "y ~ x + w", family="binomial", filter='(state=="CA")')
    assert subfit.compare(group, alone).note[1] == ""


def test_messages_say_what_a_group_needs(both, tmp_path):
    both.save(tmp_path / "set.json")
    with pytest.raises(subfit.JobError, match=r"""margins\(data, filter="state == 'CA'"\)"""):
        subfit.load(tmp_path / "set.json")["small", "CA"].margins()
    with pytest.raises(subfit.DataError, match="'state', which chooses each row's fit"):
        both.predict(FRAME.drop(columns="state"))


@pytest.mark.parametrize(("level", "words"), [("b", "Also in"), ("c", "Other warnings of this kind are in")])
def test_a_warning_is_not_said_of_a_group_that_has_another(level, words):
    frame = grouped({"CA": 200, "NY": 200, "TX": 200})
    frame = frame[frame.g != frame.state.map({"CA": "b", "NY": level})]
    summary = subfit.fit(frame, "y ~ g", family="binomial", by="state").summary()
    assert f"where g is b. {words} NY." in " ".join(summary.split())


def test_a_comparison_names_the_model_that_failed():
    with pytest.warns(subfit.SubfitWarning):
        results = subfit.fit_many(FRAME, {"a": "y ~ x", "b": "y ~ log(x)"}, family="binomial")
    with pytest.raises(subfit.JobError, match=r"b could not be fitted: .* not a finite number"):
        subfit.compare(results)
