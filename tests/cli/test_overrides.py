"""`--set`, on `run` and `check`."""

import json

import pytest

import subfit
from subfit.job.file import JobFile

JOB = "data:\n  path: ../d.parquet\nmodel:\n  family: cumulative\n  formula: y ~ x1\n  levels: [0, 1, 2]\n"


@pytest.fixture
def job(folder):
    (folder / "jobs").mkdir()
    (folder / "jobs" / "job.yaml").write_text(JOB)
    return "jobs/job.yaml"


def test_overrides_change_the_fit_and_the_last_one_wins(command, job):
    settings = ["data.filter=x2 >= 0", "seed=2", "estimator.seed=1e1", "model.levels=[2, 1, 0]"]
    found = json.loads(command("run", job, *(f"--set={each}" for each in settings)).stdout)
    keys = {"filter": "x2 >= 0", "seed": 10, "levels": [2, 1, 0]}
    expected = subfit.fit("jobs/../d.parquet", "y ~ x1", family="cumulative", **keys).to_dict()
    assert (found["job"], found["coefficients"]) == (expected["job"], expected["coefficients"])
    assert "x1 + x2" in command("check", job, "--set", "model.formula=y ~ .").stdout


def test_a_path_that_is_typed_starts_from_the_working_directory(command, job, folder):
    assert command("run", job, "--set", "output=r.json").exit_code == 0
    assert (folder / "r.json").exists()
    assert command("check", job, "--set", "path=d.parquet").exit_code == 0
    assert command("check", job, "--set", "data={path: d.parquet}").exit_code == 0
    assert "would overwrite the job file" in command("run", job, "--set", f"output={job}").stderr


@pytest.mark.parametrize(
    ("override", "keys"),
    [
        ("data.csv.decimal=,", {"data": {"csv": {"decimal": ","}}}),
        ("csv.delimiter = |", {"data": {"csv": {"delimiter": "|"}}}),
        ('csv.delimiter="\\t"', {"data": {"csv": {"delimiter": "\t"}}}),
        ("csv.missing=[NA, 'null', 01]", {"data": {"csv": {"missing": ["NA", "null", "01"]}}}),
        ('filter="a" == g or g == "b #1: c"', {"data": {"filter": '"a" == g or g == "b #1: c"'}}),
        ("path=*.parquet", {"data": {"path": "*.parquet"}}),
        ("model.factors.Sepal.Width=3", {"model": {"factors": {"Sepal.Width": "3"}}}),
        ("margins=[{by: g}]", {"inference": {"margins": [{"by": "g"}]}}),
        ("reference='null'", {"model": {"reference": "null"}}),
        ("csv.missing=NULL", {"data": {"csv": {"missing": "NULL"}}}),
        ("csv={missing: NULL}", {"data": {"csv": {"missing": "NULL"}}}),
        ("csv.missing=null", {"data": {"csv": {"missing": None}}}),
        ("output=", {"output": None}),
    ],
)
def test_values(override, keys):
    assert JobFile(None, {}).overridden(override).keys == keys


def test_a_dict_is_overridden_in_a_copy(folder):
    job = {"data": {"path": "d.parquet"}, "model": {"family": "baseline", "formula": "y ~ x1"}}
    assert subfit.check(job, overrides=["formula=y ~ x2"]).formula == "y ~ x2"
    assert job["model"]["formula"] == "y ~ x1"


@pytest.mark.parametrize("name", ["run", "check"])
@pytest.mark.parametrize(
    ("override", "start", "fragment"),
    [
        ("model.formula=y ~ xx1", "--set model.formula: ", "'x1'"),
        ("filter=xx1 > 0", "--set filter: ", "'x1'"),
        ("estimator.sead=1", "--set estimator.sead: ", "'seed'"),
        ("estimater.seed=1", "--set estimater.seed: ", "'estimator'"),
        ("data.csv.decimal=;", "--set data.csv.decimal: ", "','"),
        ("data={pth: d}", "--set data: ", "'path'"),
        ("model.levels=[a, b", "--set model.levels: ", "Not valid YAML"),
        ("model.levels=[!!python/name:os.getcwd a]", "--set model.levels: ", "no YAML tags"),
        ("model.levels.0=a", "--set model.levels.0: ", "inside a list"),
        ("model.levels=" + "[" * 999, "--set model.levels: ", "16 levels"),
        ("seed", "--set takes KEY=VALUE", ""),
        ("model.family=mixture", "jobs/job.yaml, line 6: ", "model.levels does not apply"),
    ],
)
def test_an_error_cites_what_is_at_fault(command, job, name, override, start, fragment):
    outcome = command(name, job, "--set", override)
    assert outcome.exit_code == 2 and outcome.stderr.startswith(f"Error: {start}")
    assert fragment in outcome.stderr
