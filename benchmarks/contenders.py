"""Runs one contender as a process of its own, and measures it."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

R_PACKAGES = {"clm": "ordinal", "vgam": "VGAM", "flexmix": "flexmix"}
MODULES = {"spark": "pyspark", "bare": "pyarrow"}
QUICK, REPEATS = 8, 3
"""A process that takes under so many seconds is run this many times, and the median counts."""

# A child inherits its parent's peak memory, so a small process of its own starts and measures it.
MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
seconds = time.perf_counter() - start
print("\\n" + json.dumps([status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))
"""

Key = tuple[str, Any]


@dataclass
class Run:
    name: str
    note: str = ""
    """Why there are no figures, or only a lower bound on the time."""
    seconds: float | None = None
    fit_seconds: float | None = None
    megabytes: float | None = None
    passes: float | None = None
    estimates: dict[Key, float] = field(default_factory=dict)
    errors: dict[Key, float] = field(default_factory=dict)


def run_subfit(
    name: str, path: Path, model: Mapping[str, Any], python: str = sys.executable, **sections: Any
) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        job = _job(Path(folder), path, model, **sections)
        run, printed = _measure(name, [python, "-m", "subfit", "run", job], 3600)
    if printed:
        result = json.loads(printed)
        run.fit_seconds, run.passes = result["timings"]["total"], result["passes"]
        for c in result["coefficients"]:
            key = c["term"], c["component"] or c["category"]
            run.estimates[key], run.errors[key] = c["estimate"], c["std_error"]
    return run


def installed_commit(commit: str, folder: Path) -> str:
    """The interpreter of an environment in the folder that has subfit as it was at this commit."""
    environment = folder / f"subfit-{commit}"
    python = str(environment / "bin" / "python")
    if not (environment / "bin" / "subfit").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        source = f"git+{Path(__file__).resolve().parent.parent.as_uri()}@{commit}"
        subprocess.run([python, "-m", "pip", "install", "--quiet", source], check=True)
    return python


def run_peer(name: str, path: Path, model: Mapping[str, Any], limit: float) -> Run:
    tool = name.split()[0]
    if not _installed(tool):
        return Run(name, "skipped: not installed")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        if tool in R_PACKAGES:
            _export(path, Path(folder))
            script = str(Path(__file__).with_name("peers.R"))
            mixture = str(model.get("components")), model.get("membership", "")
            command = ["Rscript", script, tool, model["family"], folder, *mixture]
        else:
            command = [sys.executable, "-m", "benchmarks.peers", name, _job(Path(folder), path, model)]
        run, printed = _measure(name, command, limit)
    if printed:
        result = json.loads(printed.splitlines()[-1])
        run.fit_seconds = result["seconds"]
        if tool == "spark":
            run.megabytes = None  # its JVM outlives the measured process, and is not counted
        run.estimates = {(term, owner): value for term, owner, value in result["estimates"] or ()}
    return run


def _installed(tool: str) -> bool:
    if tool not in R_PACKAGES:
        return importlib.util.find_spec(MODULES.get(tool, tool)) is not None
    check = ["Rscript", "-e", f"library({R_PACKAGES[tool]})"]
    return bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode


def _job(folder: Path, path: Path, model: Mapping[str, Any], **sections: Any) -> str:
    job = folder / "job.yaml"
    job.write_text(json.dumps({"data": {"path": str(path)}, "model": model, **sections}))
    return str(job)


def _export(path: Path, folder: Path) -> None:
    """The complete rows, as peers.R reads them. This is not counted in R's time."""
    table = pq.read_table(path).drop_null()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not pa.types.is_primitive(column.type):
            codes, levels = column.cast(pa.string()).to_pandas().factorize(sort=True)
            (folder / f"{name}.levels").write_text("\n".join(levels) + "\n")
            column = pa.array(codes + 1)
        column.to_numpy().astype(float).tofile(folder / f"{name}.bin")


def _measure(name: str, command: Sequence[str], limit: float) -> tuple[Run, str]:
    runs = [_once(name, command, limit)]
    while len(runs) < REPEATS and not runs[0][0].note and (runs[0][0].seconds or 0) < QUICK:
        runs.append(_once(name, command, limit))
    return sorted(runs, key=lambda each: each[0].seconds or 0)[len(runs) // 2]


def _once(name: str, command: Sequence[str], limit: float) -> tuple[Run, str]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", MEASURE, *command], text=True, start_new_session=True, **pipes
    ) as process:
        try:
            output, complaints = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return Run(name, "stopped unfinished", limit), ""
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    printed, _, last = output.rstrip().rpartition("\n")
    status, seconds, kilobytes = json.loads(last)
    if status:
        print(complaints[-2000:], file=sys.stderr)
        return Run(name, f"failed with status {status}"), ""
    return Run(name, seconds=seconds, megabytes=kilobytes / 1024), printed.strip()
