"""The time and memory that `two_step` takes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import subfit
from benchmarks.studies.models import population
from benchmarks.studies.simulations import CRITERIA, PILOT_SIZE, Record

REPEATS = 7


def seconds() -> Iterator[Record]:
    """A whole `subfit.fit` of Model S3.17 (d = 30) on 2^18 rows in memory: the median of a few."""
    people = population("S3.17", 1, 2**18)
    table, sizes = people.table(0), {"pilot_size": PILOT_SIZE, "sample_size": 1600}
    methods = {str(name): {"method": "two_step", "criterion": name, **sizes} for name in CRITERIA}
    for name, keys in (methods | {"corrected": {}, "exact": {"method": "exact"}}).items():
        times = []
        for _ in range(REPEATS):
            began = np.array([time.perf_counter(), time.process_time()])
            result = subfit.fit(table, **people.keys, **keys)
            times.append([time.perf_counter(), time.process_time()] - began)
        wall, cpu = np.median(times, axis=0)
        yield {"method": name, "passes": result.document.passes, "seconds": wall, "CPU seconds": cpu}


def memory() -> Iterator[Record]:
    """The peak resident memory of `subfit run` with `mv`, on Parquet with four float32 covariates."""
    with tempfile.TemporaryDirectory() as folder:
        data, job = Path(folder, "data.parquet"), Path(folder, "job.yaml")
        for rows in (10**7, 10**8):
            _measured("simulate", str(data), "--rows", str(rows), "--covariates", "4", "--float32")
            for sampling in ("poisson", "replacement"):
                estimator = {
                    "method": "two_step",
                    "criterion": "mv",
                    "sampling": sampling,
                    "sample_size": 10_000,
                }
                model = {"family": "baseline", "formula": "y ~ ."}
                job.write_text(
                    json.dumps({"data": {"path": data.name}, "model": model, "estimator": estimator})
                )
                yield {"rows": rows, "sampling": sampling, **_measured("run", str(job))}


def _measured(*arguments: str) -> Record:
    command = [sys.executable, "-m", "subfit", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    # Linux counts kibibytes.
    return {"peak MiB": usage.ru_maxrss // 1024, "CPU seconds": usage.ru_utime + usage.ru_stime}
