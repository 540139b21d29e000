"""Times clustered errors beside a plain fit of the factors workload, and compares them with those of `exact`.

python -m benchmarks.clusters FOLDER [--rows N] [--exact] [DESIGN ...]
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

DESIGNS = {
    "plain": {},
    "twenty": {"clusters": "twenty"},
    "text": {"clusters": "text"},
    "pairs": {"clusters": "pairs"},
    "third": {"clusters": "third"},
    "two_way": {"clusters": ["text", "twenty"]},
    "two_large": {"clusters": ["pairs", "third"]},
    "strata": {"clusters": "text", "strata": "twenty"},
}


def labelled(folder, rows):
    """The workload, with labels in no order. Rows of one cluster tend to have responses that are alike."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks.workloads import BLOCK_ROWS, WORKLOADS

    plain, path = WORKLOADS["factors"].data(folder, "factors", rows), folder / f"clusters-{rows}.parquet"
    random = np.random.default_rng(0)
    for file in () if path.exists() else sorted(plain.rglob("*.parquet")):
        table = pq.ParquetFile(file).read()
        high = table["y"].to_numpy() > 1

        def labels(count, high=high):
            odd = np.where(
                random.random(len(high)) < min(0.9, (count / rows) ** 0.5),
                high,
                random.random(len(high)) < 0.5,
            )
            return 2 * random.integers(count // 2, size=len(high)) + odd

        columns = {
            "twenty": labels(20),
            "text": pa.array([f"firm{k}" for k in range(10_000)]).take(labels(10_000)),
            "pairs": labels(rows * 63 // 100),  # of which half as many as the rows are drawn
            "third": labels(rows // 20) * (random.random(len(high)) > 1 / 3),
        }
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        (target := path / file.relative_to(plain)).parent.mkdir(parents=True)
        pq.write_table(table, target, row_group_size=BLOCK_ROWS, compression="zstd")
    return path


def one_fit(path, keys):
    wall = time.perf_counter()
    import subfit

    document = subfit.fit(path, **json.loads(keys)).document
    used = resource.getrusage(resource.RUSAGE_SELF)
    found = {
        "wall": time.perf_counter() - wall,
        "cpu": used.ru_utime + used.ru_stime,
        "passes": document.passes,
    }
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    found |= {"memory": int(peak.split()[1]) / 1024, "errors": [c.std_error for c in document.coefficients]}
    print(json.dumps(found | {"counts": document.clusters and document.clusters.counts}))


def measure(path, name, method):
    """In a new process."""
    from benchmarks.workloads import PARTLY_SHARED

    model = {
        "family": "cumulative",
        "formula": f"y ~ x1 + {' + '.join(PARTLY_SHARED)}",
        "shared": PARTLY_SHARED,
    }
    code = "import sys, benchmarks.clusters as b; b.one_fit(*sys.argv[1:])"
    keys = json.dumps(model | DESIGNS[name] | {"method": method})
    found = json.loads(subprocess.check_output([sys.executable, "-Wignore", "-c", code, path, keys]))
    line = "{wall:6.1f} s wall{cpu:7.1f} s CPU{passes:7.2f} passes{memory:6.0f} MB  {counts}"
    print(f"{name:9}{method:10}{line.format_map(found)}", flush=True)
    return np.array(found["errors"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--exact", action="store_true")
    options = parser.parse_intermixed_args()
    data = labelled(options.folder, options.rows)
    for design in options.designs:
        errors = measure(data, design, "corrected")
        if options.exact:
            gap = errors / measure(data, design, "exact") - 1
            print(
                f"{'':19}errors differ by {np.sqrt(np.mean(gap**2)):.2%} rms, {np.abs(gap).max():.2%} at most"
            )
