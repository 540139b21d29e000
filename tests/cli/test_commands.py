import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import subfit
from tests.support import ROOT

JOB = "data:\n  path: d.parquet\nmodel:\n  family: cumulative\n  formula: y ~ x1 + x2\n"


@pytest.fixture
def job(folder):
    """A job with an output, which an earlier run has already written."""
    (folder / "r.json").write_text("earlier")
    (folder / "job.yaml").write_text(JOB + "output: r.json\n")
    return folder / "job.yaml"


def imported(*arguments, status=0):
    command = [sys.executable, "-X", "importtime", "-m", "subfit", *arguments]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == status
    return {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


def test_run_writes_the_output_and_prints_the_table(command, job):
    outcome = command("run", job)
    assert (outcome.exit_code, outcome.stdout) == (0, "")
    assert subfit.load("r.json").summary() in outcome.stderr


def test_json_goes_to_standard_output_and_its_job_repeats_it(command, job):
    job.write_text(JOB.replace("x1 + x2", ".") + "estimator: {sample_size: 1e3, seed: 3}")
    first = json.loads(command("run", job).stdout)
    assert first["job"]["model"]["formula"].endswith("x1 + x2")
    assert subfit.run(first["job"]).to_dict()["coefficients"] == first["coefficients"]


def test_fit_takes_the_keys_flat(folder):
    keys = {"levels": (2, 1, 0), "filter": "x2 > 0", "workers": np.int64(1), "output": folder / "r.json"}
    result = subfit.fit(folder / "d.parquet", "y ~ x1", family="adjacent", **keys).to_dict()
    assert result == subfit.load("r.json").to_dict()
    assert result["design"]["classes"] == [2, 1, 0] and 900 < result["rows"]["used"] < 1100


def test_check_prints_the_plan_and_writes_nothing(command, job):
    job.write_text(JOB + "  factors: [x2]\noutput: new/r.json")
    outcome = command("check", job)
    assert outcome.exit_code == 0 and "2,000 rows" in outcome.stdout
    assert outcome.stdout.split()[-4:] == ["x1", "numeric", "x2", "factor"]
    assert not (job.parent / "new").exists()


@pytest.mark.parametrize("name", ["run", "check"])
@pytest.mark.parametrize(
    ("old", "new", "fragments"),
    [
        ("x2", "xx2", ["'xx2'", "'x2'", "line 5"]),
        ("model:", "  filter: xx1 > 0\nmodel:", ["'xx1'", "line 3"]),
        ("output", "  frequency_weights: w\noutput", ["'w'", "line 6"]),
        ("output", "  shared: [xx1]\noutput", ["'xx1'", "line 6"]),
        ("formula", "formla", ["'formula'", "line 5"]),
        ("d.parquet", "e.parquet", ["e.parquet"]),
    ],
)
def test_a_bad_job_gets_one_message(command, job, name, old, new, fragments):
    job.write_text(job.read_text().replace(old, new))
    outcome = command(name, job)
    assert (outcome.exit_code, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert [fragment for fragment in fragments if fragment not in outcome.stderr] == []
    assert (job.parent / "r.json").read_text() == "earlier"


@pytest.mark.parametrize(
    ("more", "line"),
    [
        ("  levels: [0, 1]", 6),
        ("  factors: {x2: none}", 6),
        ("  factors: [xx2]", 6),
        ("  sampling_weights: w", 6),
        ("  extra_terms:\n    1: [x1]", 6),
        ("  extra_terms:\n    1: [x1:x2]\n    7: [x1:x2]", 8),
        ("estimator:\n  method: two_step\n  sampling: replacement\n  sample_size: 1e7", 9),
    ],
)
def test_a_fault_that_only_the_data_show_cites_its_key(command, job, more, line):
    job.write_text(JOB + more)
    assert command("run", job).stderr.startswith(f"Error: {job}, line {line}: ")


def test_an_error_without_a_key_cites_no_line_whatever_it_says(command, job, monkeypatch):
    def execute(*_):
        raise subfit.DataError("Neither 'x1' nor model.formula is to blame.")

    monkeypatch.setattr("subfit.engine.execute", execute)
    assert "line" not in command("run", job).stderr


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (subfit.FitError("No maximum."), 3, "No maximum."),
        (subfit.NetworkError("No answer."), 4, "No answer."),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 1, "Out of memory"),
        (OSError(errno.ENOSPC, "No space left"), 2, "No space left"),
        (ZeroDivisionError(), 1, "A bug in subfit"),
    ],
)
def test_exit_statuses(command, job, monkeypatch, failure, status, message):
    def execute(*_):
        raise failure

    monkeypatch.setattr("subfit.engine.execute", execute)
    monkeypatch.delenv("SUBFIT_TRACEBACK", raising=False)
    outcome = command("run", job)
    assert (outcome.exit_code, outcome.stderr.count("\n")) == (status, 1) and message in outcome.stderr
    assert (job.parent / "r.json").read_text() == "earlier"


@pytest.mark.parametrize("output", ["r.json/inside.json", "folder"])
def test_a_bad_output_is_refused_before_the_fit(command, job, monkeypatch, output):
    monkeypatch.setattr("subfit.engine.execute", lambda *_: pytest.fail("the fit started"))
    (job.parent / "folder").mkdir()
    job.write_text(f"{JOB}output: {output}")
    assert command("run", job).exit_code == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_bars_and_ctrl_c_leaves_nothing_behind(tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "subfit", "simulate", tmp_path / "d.parquet", "--rows", "5e7"]
    with subprocess.Popen(
        command,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        os.close(theirs)
        shown = b""
        while b"simulating" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])
    assert b"Interrupted" in shown and b"Traceback" not in shown


def test_start_up_stays_lean(job):
    assert not imported("--help") & {"numpy", "pydantic", "rich", "ruamel.yaml"}
    assert not imported("run", job) & {"pandas", "rich", "formulaic", "zarr", "scipy.stats", "distributed"}
    job.write_text(JOB.replace("family", "famliy"))
    assert not imported("run", job, status=2) & {"dask", "scipy"}


@pytest.mark.parametrize("name", ["a: b é.parquet", "d.zarr"])
def test_simulate_prints_a_job_that_runs(command, folder, name):
    (folder / "job.yaml").write_bytes(command("simulate", name, "--rows", "3e3").stdout_bytes)
    assert subfit.run("job.yaml").document.rows.used == 3000


def test_demo_subsamples_and_finds_the_truth(command):
    outcome = command("demo", "--rows", "6e5")
    assert "corrected, on a subsample" in outcome.stdout
    lines = [line.split() for line in outcome.stdout.splitlines() if line.startswith(("x", "Intercept"))]
    truth, estimate, error = np.array([line[2:] for line in lines], float).T
    assert len(lines) == 12 and np.all(np.abs(estimate - truth) < 4 * error)


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_job_runs(command, tmp_path, config):
    if "scheduler:" in config.read_text():
        pytest.skip("needs a cluster")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    outcome = command("run", tmp_path / "configs" / config.name)
    assert outcome.exit_code == 0, outcome.stderr
    (output,) = (tmp_path / "results").glob("*.json")
    document = subfit.load(output).document
    assert all(c.status == "ok" and c.std_error > 0 for c in document.coefficients)
    assert (document.method_used == "two_step") == (document.job.estimator.method == "two_step")
    assert Path(document.job.estimator.save_sample or output).exists()


def test_an_unknown_yaml_version_and_dasks_query_planning(folder, command):
    job = "data: {path: d.parquet}\nmodel: {family: baseline, formula: y ~ x1}\n"
    (folder / "new.yaml").write_text(f"%YAML 1.3\n---\n{job}")
    assert "Remove the %YAML line" in command("run", "new.yaml").stderr
    (folder / "job.yaml").write_text(job)
    planning = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    run = subprocess.run(
        [sys.executable, "-m", "subfit", "run", "job.yaml"], env=planning, capture_output=True
    )
    assert json.loads(run.stdout)["rows"]["used"] == 2000
