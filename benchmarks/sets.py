"""Times fits that share their passes beside those that do not, each in a new process.

python -m benchmarks.sets FOLDER [--rows N] [--covariates 20] [--family binomial] [--exact] [CASE ...]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

GROUPS = {"state": 50, "region": 50, "county": 1000}
"""The states are of one size. The k-th region has a share in proportion to 1 / k."""
CASES = ("pooled", *GROUPS, "apart", "together")


def write(path, rows, covariates, family):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from subfit.simulate import Simulation

    random, writer = np.random.default_rng(0), None
    for table in Simulation(family, rows, covariates=covariates).tables():
        for name, size in GROUPS.items():
            shares = 1 / np.arange(1, size + 1) if name == "region" else np.ones(size)
            codes = random.choice(size, len(table), p=shares / shares.sum())
            table = table.append_column(name, pa.array([f"{name}{k}" for k in range(size)]).take(codes))
        writer = writer or pq.ParquetWriter(path, table.schema, use_dictionary=["y", *GROUPS])
        writer.write_table(table)
    writer.close()


def fits(case, path, covariates, **keys):
    """The results by name, and their passes in all."""
    import subfit

    terms = [f"x{k + 1}" for k in range(covariates)]
    nested = {k: "y ~ " + " + ".join(terms[: covariates * k // 5]) for k in range(1, 6)}
    if case in ("pooled", "apart"):
        found = {k: subfit.fit(path, nested[k], **keys) for k in ([5] if case == "pooled" else nested)}
        return found, sum(each.document.passes for each in found.values())
    found = (
        subfit.fit(path, nested[5], by=case, **keys)
        if case in GROUPS
        else subfit.fit_many(path, nested, **keys)
    )
    return found, found.document.passes


def measure(case, path, covariates, family, exact):
    import subfit.engine  # noqa: F401

    wall, cpu = time.perf_counter(), time.process_time()
    found, passes = fits(case, path, int(covariates), family=family)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    megabytes = int(peak.split()[1]) / 1024
    print(f"{case:10}{wall:6.2f} s wall{cpu:7.2f} s CPU{megabytes:6.0f} MB{passes:6.2f} passes", flush=True)
    if exact:
        truth = fits(case, path, int(covariates), family=family, method="exact")[0]
        pairs = [(found[name], truth[name]) for name in truth]
        gap = max(abs((ours.params - theirs.params) / theirs.bse).to_numpy().max() for ours, theirs in pairs)
        error = max(abs(ours.bse / theirs.bse - 1).to_numpy().max() for ours, theirs in pairs)
        print(f"{'':10}at most {gap:.3f} standard errors off, and those {error:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--covariates", type=int, default=20)
    parser.add_argument("--family", default="binomial")
    parser.add_argument("--exact", action="store_true", help="compare with exact fits")
    options = parser.parse_intermixed_args()
    data = options.folder / f"sets-{options.family}-{options.rows}x{options.covariates}.parquet"
    if not data.exists():
        write(data, options.rows, options.covariates, options.family)
    code = "import sys, benchmarks.sets as b; b.measure(*sys.argv[1:])"
    for case in options.cases:
        arguments = case, data, str(options.covariates), options.family, "yes" * options.exact
        subprocess.run([sys.executable, "-c", code, *arguments], check=True)
