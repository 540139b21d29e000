"""Times predictions beside a bare read of the same columns and a write of the same output; then evaluation.

python -m benchmarks.predict RESULT.json DATA.parquet [REPEATS]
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

SIDES = "predict", "bare", "intervals", "bare", "evaluate", "fit"


@contextmanager
def timed(name, memory=True):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:6.0f} MB" * memory
    print(f"{name:18}{time.perf_counter() - wall:6.2f} s wall{time.process_time() - cpu:6.2f} s CPU{peak}")


def loaded(result):
    """With the imports done, so that they are not timed."""
    import subfit.analysis.evaluate
    import subfit.analysis.predict
    import subfit.engine

    return subfit.load(result)


def predict(result, data, output, interval=False):
    fitted = loaded(result)
    with timed("with intervals" if interval else "predict"):
        fitted.predict(data, output=output, interval=interval)


def intervals(result, data, output):
    predict(result, data, output, interval=True)


def evaluate(result, data, output):
    fitted = loaded(result)
    with timed("evaluate"):
        fitted.evaluate(data)


def fit(result, data, output):
    import subfit

    model = loaded(result).to_dict()["job"]["model"]
    with timed("fit"):
        subfit.run({"data": {"path": data}, "model": model})


def bare(result, data, output):
    import pyarrow.parquet as pq

    table, files = pq.ParquetFile(output).read(), sorted(Path(data).rglob("*.parquet")) or [data]
    _response, *columns = json.loads(Path(result).read_text())["design"]["kinds"]

    def read(file, metadata, group):
        text = [each.name for each in metadata.schema if each.physical_type == "BYTE_ARRAY"]
        opened = pq.ParquetFile(file, metadata=metadata, read_dictionary=text)
        opened.read_row_group(group, columns, use_threads=False)

    with timed("bare read, write", memory=False):
        footers = {file: pq.read_metadata(file) for file in files}
        groups = [(*item, group) for item in footers.items() for group in range(item[1].num_row_groups)]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(read, *zip(*groups, strict=True)))
        with Path(output).open("wb") as copy:
            pq.write_table(table, copy, use_dictionary=["predicted"])
            os.fsync(copy.fileno())


def compare(result, data, repeats=3):
    """Each side runs in a new process."""
    for _ in range(int(repeats)):
        with tempfile.TemporaryDirectory() as folder:
            for side in SIDES:
                code = f"import sys, benchmarks.predict as b; b.{side}(*sys.argv[1:])"
                subprocess.run([sys.executable, "-c", code, result, data, f"{folder}/p.parquet"], check=True)


if __name__ == "__main__":
    compare(*sys.argv[1:])
