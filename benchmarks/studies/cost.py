"""The time and memory that `two_step` takes."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import subfit
from benchmarks.studies.models import population
from benchmarks.studies.simulations import CRITERIA, PILOT_SIZE, Record
from subfit.simulate import Simulation, write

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
    """The peak resident memory of a process that runs `mv` on Parquet with four float32 covariates."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.parquet")
        for rows in (10**7, 10**8):
            write(Simulation(rows=rows, covariates=4, float32=True), data)
            for sampling in ("poisson", "replacement"):
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    yield {"rows": rows, "sampling": sampling, **fresh.submit(_fit, data, sampling).result()}


def _fit(data: Path, sampling: str) -> Record:
    keys: Record = {"method": "two_step", "criterion": "mv", "sampling": sampling, "sample_size": 10_000}
    began = time.process_time()
    subfit.fit(data, "y ~ .", family="baseline", **keys)
    # getrusage would not do: its peak is inherited from the parent process.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"peak MiB": int(peak) // 1024, "CPU seconds": time.process_time() - began}
