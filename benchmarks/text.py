"""Times a fit from CSV beside DuckDB's own conversion followed by a fit of its Parquet.

python -m benchmarks.text FOLDER [GIGABYTES] [WORKLOAD]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import WORKLOADS

SAMPLE_ROWS = 1_000_000
FIT = "import subfit, sys; subfit.fit(sys.argv[1], **{model!r})"
DUCKDB = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false'); "
CONVERT = DUCKDB + "duckdb.read_csv(sys.argv[1]).write_parquet(sys.argv[2])"
EXPORT = DUCKDB + "duckdb.read_parquet(sys.argv[1], hive_partitioning=True).write_csv(sys.argv[2])"


def make(folder: Path, name: str, gigabytes: float) -> Path:
    """A million rows of the workload, repeated to that size."""
    path = folder / f"{name}-{gigabytes:g}GB.csv"
    if not path.exists():
        sample = WORKLOADS[name].data(folder, name, SAMPLE_ROWS)
        run(EXPORT, f"{sample}/**/*.parquet" if sample.is_dir() else sample, path)
        with path.open("r+b") as file:
            header, size = len(file.readline()), file.seek(0, os.SEEK_END)
            while file.tell() < gigabytes * 1e9:
                for start in range(header, size, 1 << 24):
                    file.write(os.pread(file.fileno(), min(1 << 24, size - start), start))
    return path


def run(code: str, *arguments: object) -> tuple[float, float, float]:
    """In a new process: seconds of wall time and of CPU, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {code}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def compare(folder: str, gigabytes: str = "5", name: str = "factors") -> None:
    path, fit = make(Path(folder), name, float(gigabytes)), FIT.format(model=dict(WORKLOADS[name].model))
    run(fit, WORKLOADS[name].data(Path(folder), name, SAMPLE_ROWS))  # so that no side pays for compiling
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.parquet")
        times = {"DuckDB converts": run(CONVERT, path, copy), "fit of its Parquet": run(fit, copy)}
    times["fit of the CSV"] = run(fit, path)
    for label, (wall, cpu, memory) in times.items():
        print(f"{label:20}{wall:7.1f} s wall{cpu:7.1f} s CPU{memory:7.0f} MB")
    converting, fitting, ours = (wall for wall, _, _ in times.values())
    print(f"{path.stat().st_size / 1e9:.2f} GB; ratio {ours / (converting + fitting):.2f}")


if __name__ == "__main__":
    compare(*sys.argv[1:])
