"""Times prediction beside a bare read of the same columns and a write of the same output.

python -m benchmarks.predict RESULT.json DATA.parquet
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

REPEATS = 3


@contextmanager
def timed(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{name:16}{time.perf_counter() - wall:6.2f} s wall{time.process_time() - cpu:6.2f} s CPU")


def ours(result, data, output):
    with timed("subfit imports"):
        import subfit.analysis.predict

        fit = subfit.load(result)
    with timed("subfit predict"):
        fit.predict(data, output=output)
    print(f"subfit memory   {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:6.0f} MB")


def bare(result, data, output):
    with timed("bare imports"):
        import pyarrow.parquet as pq
    table, file = pq.ParquetFile(output).read(), pq.ParquetFile(data)
    _response, *columns = json.loads(Path(result).read_text())["design"]["kinds"]

    def read(group):
        pq.ParquetFile(data, metadata=file.metadata).read_row_group(group, columns, use_threads=False)

    with timed("bare read, write"):
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(read, range(file.num_row_groups)))
        with Path(f"{output}.copy").open("wb") as copy:
            pq.write_table(table, copy, use_dictionary=["predicted"])
            os.fsync(copy.fileno())


def compare(result, data):
    """Each side runs in a new process."""
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            for side in ("ours", "bare"):
                code = f"import sys, benchmarks.predict as b; b.{side}(*sys.argv[1:])"
                subprocess.run([sys.executable, "-c", code, result, data, f"{folder}/p.parquet"], check=True)


if __name__ == "__main__":
    compare(*sys.argv[1:])
