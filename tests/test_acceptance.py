"""The command as a real process under hard conditions, and odd but legal jobs from fit to report."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
import zarr

import subfit
from tests.support import assert_same, column
from tests.tables import LINKS, METHODS, assert_matches, clean, fit, saved

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

MEMORY_BYTES, CPU_SECONDS = 1 << 30, 20
EXTRAS = ["effects", "influence", "calibration"]


def job(model, formula="y ~ a", family="baseline"):
    lines = f"  family: {family}\n  formula: {formula}\n  {model}"
    return f"data: {{path: d.parquet}}\ncompute: {{workers: 1}}\noutput: r.json\nmodel:\n{lines}\n"


def capped(folder, *arguments, before=""):
    """Run the command under caps on memory and time, after the Python statement `before`."""
    script = (
        "import os, resource as r, signal\n"
        f"r.setrlimit(r.RLIMIT_DATA, [{MEMORY_BYTES}] * 2); r.setrlimit(r.RLIMIT_CPU, [{CPU_SECONDS}] * 2)\n"
        f"{before}\nfrom subfit.cli.commands import main; main()"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-B", "-c", script, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def identified(tmp_path_factory):
    """A folder whose data have an identifier, and factors of 1,900 levels."""
    folder, number = tmp_path_factory.mktemp("limits"), np.arange(1_000_000)
    columns = {"y": number % 3, "a": np.sin(number), "g": number % 1900, "h": number // 7 % 1900}
    saved(columns | {"id": pa.array(number).cast(pa.string())}, folder / "d.parquet")
    return folder


PAST_A_LIMIT = {
    "levels": (job("", "y ~ id"), ["'id'", "2,000"]),
    "classes": (job("", "a ~ y"), ["'a'", "100"]),
    "parameters": (job("", "y ~ C(g)"), ["3,000"]),
    "columns": (job("", "y ~ C(g) * C(h)"), ["3,000"]),
    "components": (job("components: 1e9", "a ~ y", "mixture"), ["components", "20"]),
    "starts": (job("components: 2\nestimator: {starts: 1e9}", "a ~ y", "mixture"), ["starts", "1,000"]),
    "brackets": (job("", f"y ~ {'(' * 5000}a{')' * 5000}"), ["32"]),
    "formula length": (job("", "y ~ a" + " + a" * 100_000), ["200,000"]),
    "job size": (job("#" * (1 << 21)), ["1,048,576"]),
    "job nesting": (job("levels: " + "[" * 100_000 + "]" * 100_000), ["16"]),
}


@on_linux
@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_in_little_memory_and_time(identified, limit):
    text, fragments = PAST_A_LIMIT[limit]
    (identified / "job.yaml").write_text(text)
    outcome = capped(identified, "run", "job.yaml")
    assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1), outcome.stderr[:500]
    assert all(fragment in outcome.stderr for fragment in fragments), outcome.stderr[:500]
    assert len(outcome.stderr) < 600 and not (identified / "r.json").exists()


@on_linux
@pytest.mark.parametrize(
    "command",
    [
        "run job.yaml",
        "predict fit.json d.parquet -o r.parquet",
        "predict fit.json d.parquet -o r.csv",
        "report fit.json -o r.html",
    ],
)
@pytest.mark.parametrize("mishap", ["no space", "killed"])
def test_the_earlier_output_survives_a_write_that_stops_midway(tmp_path, command, mishap):
    fit(saved(clean(2000), tmp_path / "d.parquet"), output=tmp_path / "fit.json")
    (tmp_path / "job.yaml").write_text(job(""))
    output = command.partition(" -o ")[2] or "r.json"
    (tmp_path / output).write_text("earlier")
    # The kernel stops the write at this size: with an error, or with a signal that kills the process.
    before = "r.setrlimit(r.RLIMIT_FSIZE, [500] * 2); r.setrlimit(r.RLIMIT_CORE, [0] * 2)"
    if mishap == "killed":
        before += "; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    outcome = capped(tmp_path, *command.split(), before=before)
    assert (tmp_path / output).read_text() == "earlier"
    if mishap == "killed":
        assert outcome.returncode == -signal.SIGXFSZ
    else:
        assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1) and output in outcome.stderr
        assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize("rows", [20, 2000])
def test_two_classes_are_logistic_regression_under_every_link(family, rows, tmp_path):
    data = clean(rows)
    data["y"] = (data["y"] > 0) * 1
    theirs = sm.Logit(data["y"], sm.add_constant(data["a"])).fit(disp=False)
    fit(data, "y ~ a", family=family, extras=EXTRAS, output=tmp_path / "r.json")
    result = subfit.load(tmp_path / "r.json")
    np.testing.assert_allclose(column(result, "estimate"), theirs.params, 1e-5)
    np.testing.assert_allclose(column(result, "std_error"), theirs.bse, 1e-5)
    np.testing.assert_allclose(result.predict(pa.table(data))["p_1"], theirs.predict(), 1e-5)
    assert result.to_dict()["bic"] == pytest.approx(theirs.bic)
    assert result.to_dict()["effects"][1]["estimate"] == pytest.approx(theirs.get_margeff().margeff[0], 1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("by", [{"filter": "w > 0"}, {"frequency_weights": "w"}])
def test_most_blocks_may_be_left_empty(method, by, tmp_path):
    data = clean(600_000) | {"w": (np.arange(600_000) >= 520_000) * 1}
    truth = fit({name: values[520_000:] for name, values in data.items()})
    result = fit(saved(data, tmp_path / "d.parquet"), method=method, pilot_size=5000, extras=EXTRAS, **by)
    assert_matches(result, truth, method)
    assert min(row["position"] for row in result.to_dict()["influence"]) >= 520_000


def test_a_confidence_level_next_to_one():
    result = fit(clean(500), level=1 - 2**-53)
    reach = (column(result, "ci_high") - column(result, "estimate")) / column(result, "std_error")
    np.testing.assert_allclose(reach, 8.292361, 1e-6)


def test_many_small_files_give_the_fit_of_one(tmp_path):
    table = pa.table(clean(3000))
    for start in range(0, 3000, 3):
        pq.write_table(table.slice(start, 3), tmp_path / f"part-{start}.parquet")
    assert_same(fit(tmp_path), fit(table))
    assert subfit.check(fit(tmp_path).to_dict()["job"]).blocks < 100


def test_absent_zarr_chunks_are_counted_in_a_warning(tmp_path):
    data = {name: values for name, values in clean(3000).items() if name != "g"}
    data["b"][:20] = 0
    group = zarr.open_group(tmp_path / "d.zarr", mode="w")
    for name, values in data.items():
        group.create_array(name, data=values, chunks=(10,) if name == "b" else (3000,), fill_value=0)
    result = fit(tmp_path / "d.zarr", "y ~ a + b", absent_chunks="fill")
    assert_same(result, fit(data, "y ~ a + b"))
    (warning,) = result.to_dict()["warnings"]
    assert warning["code"] == "absent_chunks" and "2" in warning["message"]
