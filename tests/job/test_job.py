"""Job files and dicts, as people write them."""

import json
from pathlib import Path

import numpy as np
import pytest

from subfit import DataError, JobError
from subfit.job.file import read_job_file
from subfit.job.planning import read_variables
from subfit.job.schema import SECTION_OF, SECTIONS
from subfit.job.validation import nest, parse_job
from subfit.limits import MAX_JOB_BYTES
from tests.support import ROOT

JOB = """\
data:
  path: d.parquet
model:
  family: cumulative
  formula: y ~ durée
"""
MARGINS = "inference:\n  margins:\n  - by: g\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = read_job_file(path)
        with file.citing_lines():
            return parse_job(file.keys, file=path)

    return read


def flat(**keys):
    return parse_job(nest({"path": "d.parquet", "family": "baseline", "formula": "y ~ x", **keys}))


def test_defaults_follow_the_family_and_method():
    assert (flat().model.shared, flat().model.direction, flat().estimator.tolerance) == ("none", None, 0.05)
    ordinal = flat(family="adjacent").model
    assert (ordinal.shared, ordinal.direction) == ("all", "higher")
    two = flat(method="two_step", sample_size=10).estimator
    assert (two.criterion, two.sampling, two.uniform_share, two.tolerance) == ("fmv_rs", "poisson", 0.2, None)
    assert (flat().inference.errors, flat(sampling_weights="w").inference.errors) == ("model", "robust")


@pytest.mark.parametrize("labels", [["no", "yes"], ["01", "02"], ["1.0", "1e3"], ["2020-01-01", "1:30"]])
def test_labels_stay_as_typed(read, labels):
    assert read(f"{JOB}  levels: [{', '.join(labels)}]").model.levels == labels


@pytest.mark.parametrize("size", ["100000", "1e5", "1.0E+5", "100_000", "'100000'", "100000.0"])
def test_spellings_of_numbers(read, size):
    estimator = read(f"{JOB}estimator: {{sample_size: {size}, tolerance: 1e-2}}").estimator
    assert (estimator.sample_size, estimator.tolerance) == (100_000, 0.01)


@pytest.mark.parametrize(
    "content",
    [
        JOB.encode("utf-8-sig"),
        JOB.encode("utf-16"),
        JOB.replace("\n", "\r\n"),
        JOB.replace("\n", "\r"),
        f"---\n{JOB}---\n",
        JOB.replace("formula: ", "formula: >\n    "),
        f"{JOB}  shared: null\n  components: ~\nestimator:\n  seed:\ninference:\noutput:\n",
    ],
)
def test_other_ways_to_save_the_same_job(read, content):
    assert read(content) == read(JOB)


def test_short_forms(read):
    job = read(
        f"{JOB}  shared: &t x\n  factors: [g]\n  extra_terms: {{1: *t}}\ninference: {{extras: effects}}"
    )
    assert (job.model.shared, job.model.factors) == (["x"], {"g": None})
    assert (job.model.extra_terms, job.inference.extras) == ({"1": ["x"]}, ["effects"])


def test_paths_are_relative_to_the_job_file(read, tmp_path):
    job = read(f"{JOB}output: out/r.json")
    assert (Path(job.data.path), Path(job.output)) == (tmp_path / "d.parquet", tmp_path / "out/r.json")
    assert Path(flat().data.path) == Path.cwd() / "d.parquet"
    assert flat(path="s3://bucket/d").data.path == "s3://bucket/d"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("  levles: [a, b]", r"line 6: Unknown key 'model.levles'. Did you mean 'levels'\?"),
        ("  levles:", "line 6: Unknown key"),
        ("estimater:\n  seed: 1", "line 6: .*Did you mean 'estimator'"),
        ("  seed: 1", "line 6: .*belongs under 'estimator'"),
        ("  output: r.json", "line 6: .*top level"),
        ("  family: baseline", "line 6: The key 'family' is repeated from line 4"),
        ("  reference: a", "line 6: model.reference does not apply to family cumulative"),
        ("  levels: a, b", "line 6: model.levels should be a list"),
        ("  levels: [a, null]", "line 6: .*in quotes"),
        ("  levels: [a, b, a]", "line 6: .*'a' twice"),
        ("  direction: Lower", "line 6: .*Did you mean 'lower'"),
        ("  frequency_weights: a\n  sampling_weights: b", "line 7: .*cannot be combined"),
        ("  sampling_weights: w\ninference:\n  errors: model", "line 8: .*must be robust"),
        ("estimator: exact", "line 6: estimator should hold keys"),
        ("estimator:\n  criterion: mv", "line 7: .*does not apply to method corrected"),
        ("estimator:\n  starts: 5", "line 7: .*does not apply to family"),
        ("estimator:\n  method: two_step", "line 6: estimator.sample_size is required"),
        ("estimator:\n  sample_size: 50,000", "line 7: .*written like"),
        ("estimator:\n  sample_size: 50.000", "line 7: .*thousands or decimals"),
        ("estimator:\n  sample_size: 2.5", "line 7: .*integer"),
        ("estimator:\n  tolerance: nan", "line 7: .*finite"),
        ("inference:\n  level: 95", "line 7: inference.level should be less than 1"),
        ("\tshared: all", "line 6: Not valid YAML.*spaces"),
        ("  shared: [`a b`]", "line 6: Not valid YAML.*quotes"),
        ("output:\xa0r.json", "line 6: .*no-break space"),
        ("estimator:\n\xa0\xa0seed: 1", "line 7: A no-break space"),
        ("  shared all\noutput: r.json", "line 6: Not valid YAML"),
        ("output: !!python/object/apply:os.getcwd []", "line 6: .*no YAML tags"),
        ("output: *.json", "line 6: .*quotes"),
        ("---\nmodel: {}", "line 7: A second job"),
        ("  weights: w", "line 6: .*frequency_weights.*sampling_weights"),
        ("  levels:\n  - a\n  - [b]", "line 8: model.levels should be a label"),
        ("  link: probt", "line 6: model.link cannot be .*'probit'"),
        ("  trials: n", "line 6: model.trials does not apply to family cumulative"),
        ("inference:\n  clusters: g\n  errors: model", "line 8: .*must be robust when there are clusters"),
        ("inference:\n  errors: model\n  strata: s", "line 7: .*must be robust when there are strata"),
        ("inference:\n  errors: HC1", "line 7: .*robust.*clusters"),
        ("inference:\n  clusters: [a, b, c]", "line 7: .*two for two-way"),
        ("inference:\n  clusters: [a, a]", "line 7: .*'a' twice"),
        ("inference:\n  strata: s\n  clusters: [a, b]", "line 8: .*only one column when there are strata"),
        ("inference:\n  strata: s\n  clusters: s", "line 7: .*both name 's'"),
        ("inference:\n  strata: [a, b]", "line 7: inference.strata takes"),
        ("inference:\n  margins: [age]", "line 7: inference.margins should hold keys.*'at', 'by'"),
        ("inference:\n  by: g", "line 7: .*belongs under 'inference.margins'"),
        (MARGINS + "  - bye: g\n  - by: h", r"line 9: .*'inference.margins.bye'. Did you mean 'by'\?"),
        (MARGINS + "  - at:\n      x: []\n  - at: {x: 1}", "line 10: inference.margins.at.x should have at"),
        (MARGINS + "  - at: [x]", "line 9: inference.margins.at should hold pairs"),
        (MARGINS + "  - {at: {g: a}, by: g}", "line 9: inference.margins lists 'g' twice"),
        ("inference:\n  margins:\n    by: g\n    att: {x: 1}", "line 9: .*Did you mean 'at'"),
        ("output: job.yaml", "line 6: output would overwrite the job file"),
        ("output: sub/../d.parquet", "line 6: output would overwrite the data"),
        ("output: s\nestimator: {save_sample: s}", "line 7: .*would overwrite the output"),
    ],
)
def test_faults_name_their_line(read, more, message):
    with pytest.raises(JobError, match=message):
        read(JOB + more)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            "  csv:\n    skip_rows: 1\n    delimeter: x",
            "line 5: .*'data.csv.delimeter'. Did you mean 'delimiter'",
        ),
        ("  csv:\n    sep: x", "line 4: .*delimiter"),
        ("  csv:\n    decimal: comma", r"line 4: data.csv.decimal cannot be 'comma'.*'\.', ','"),
        ("  csv:\n    skip_rows: -1", "line 4: data.csv.skip_rows should be greater"),
        ("  csv:\n    missing: [NA, NULL]", "line 4: data.csv.missing .*quotes"),
        ("  csv:\n    filter: x > 0", "line 4: .*belongs under 'data'"),
        ("  csv: yes", "line 3: data.csv should hold keys.*'delimiter'"),
        ("  decimal: ','", "line 3: .*belongs under 'data.csv'"),
    ],
)
def test_faults_in_the_csv_keys_name_their_line(read, more, message):
    with pytest.raises(JobError, match=message):
        read(JOB.replace("model:", f"{more}\nmodel:"))


@pytest.mark.parametrize("design", [{"clusters": "g"}, {"clusters": ["g", "h"]}, {"strata": "s"}])
def test_clusters_and_strata_make_errors_robust(design):
    job = flat(**design, csv={"missing": -999}, margins={"at": {"x": 1}, "by": "g"})
    assert (job.inference.errors, job.data.csv.missing) == ("robust", ["-999"])
    assert job.model_dump()["inference"]["margins"] == [{"at": {"x": [1]}, "by": ["g"]}]
    assert parse_job(job.model_dump()).model_dump() == job.model_dump()


def test_a_key_of_other_families_is_refused():
    with pytest.raises(JobError, match="link does not apply to family baseline, only to cumulative, "):
        flat(link="probit")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "no keys", id="empty"),
        pytest.param("a,b\n1,2", "no keys", id="csv"),
        pytest.param(JOB.encode("latin-1"), "UTF-8", id="latin-1"),
        pytest.param(JOB.replace("family", "famliy"), "line 4: .*'family'", id="misspelt required key"),
        pytest.param(JOB.replace("  path: d.parquet\n", ""), "data.path is required", id="no path"),
        pytest.param("#" * (MAX_JOB_BYTES + 1), "at most 1,048,576 bytes", id="large"),
        pytest.param("a: " + "[" * 100_000, "16 levels", id="deep"),
        pytest.param(BOMB, "Aliases expand", id="aliases"),
        pytest.param("a: &a [*a]", "alias", id="cycle"),
    ],
)
def test_files_that_are_not_jobs(read, content, message):
    with pytest.raises(JobError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sead": 1}, "Did you mean 'seed'"),
        ({"seed": True}, "should be a number"),
        ({"estimator": {"seed": 1}}, "one by one"),
        ({"levels": {"a", "b"}}, "no order"),
        ({"family": "mixture"}, "components is required"),
        ({"family": "mixture", "components": [1, 21]}, "equal to 20; got 21"),
        ({"family": "mixture", "components": 2, "link": "log"}, "does not apply"),
        ({"extras": ["equal_slopes"]}, "needs an ordinal family"),
        ({"path": "d", "output": "d/part-0.parquet"}, "among the files"),
        ({"path": "d", "output": "d/part-0.json"}, "among the files"),
        ({"path": "d.zarr", "output": "d.zarr/zarr.json"}, "among the files"),
        ({"path": "d/*.parquet", "save_sample": "d/sample.parquet"}, "among the files"),
        ({"path": "d/**/*.parquet", "save_sample": "d/sample.parquet"}, "among the files"),
        ({"path": ["a", "b"], "output": "b"}, "overwrite the data"),
    ],
)
def test_faults_in_keywords(keys, message):
    with pytest.raises(JobError, match=message):
        flat(**keys)


def test_text_weights():
    with pytest.raises(DataError, match="'w' does not hold numbers") as caught:
        read_variables(flat(sampling_weights="w"), {"y": "number", "x": "number", "w": "text"})
    assert caught.value.key == ("model", "sampling_weights")


def test_outputs_may_sit_beside_the_data():
    job = flat(path="d/*.parquet", output="d/r.json", save_sample="d/samples/s.parquet")
    assert Path(job.estimator.save_sample).parent.name == "samples"


def test_python_values_become_plain():
    job = flat(path=(Path("a"), "b"), levels=np.array([3, 1]), reference=np.True_, seed=np.int8(4))
    assert json.dumps([job.model.levels, job.model.reference, job.estimator.seed]) == "[[3, 1], true, 4]"
    assert flat(family="mixture", components=range(1, 3)).model.components == [1, 2]


@pytest.mark.parametrize("method", ["corrected", "two_step", "exact"])
@pytest.mark.parametrize("model", [{}, {"family": "adjacent"}, {"family": "mixture", "components": [1, 2]}])
def test_a_job_written_out_is_the_same_job(read, method, model):
    job = flat(**model, method=method, sample_size=None if method == "exact" else 9, sampling_weights="w")
    for again in (parse_job(job.model_dump()), read(job.model_dump_json())):
        assert again.model_dump() == job.model_dump()


def test_a_job_is_written_without_credentials():
    url = "s3://someone:hunter2@bucket/"
    job = flat(
        path=[url + "d"], output=url + "r.json", save_sample=url + "s", scheduler="tls://a:hunter2@h:1"
    )
    assert "hunter2" in job.output
    assert "hunter2" not in job.model_dump_json()


def test_every_key_is_unique_and_documented():
    assert len(SECTION_OF) == sum(len(section.model_fields) for section in SECTIONS.values())
    manual = (ROOT / "docs" / "jobs.md").read_text()
    assert [key for key in SECTION_OF if f"`{key}`" not in manual] == []
