"""Times margins and effects beside a plain fit of the factors workload, each in a new process.

python -m benchmarks.margins FOLDER [--rows N] [--levels 300] [--exact] [QUESTION ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

QUESTIONS = {
    "effects": lambda result: result.effects(),
    "one_effect": lambda result: result.effects(variables="x1"),
    "curve": lambda result: result.margins(at={"x1": np.linspace(-2, 2, 30)}),
    "levels": lambda result: result.margins(at={"f100": result.document.design.factor_levels["f100"]}),
    "groups": lambda result: result.margins(by="f100"),
    "curves": lambda result: result.margins(at={"x2": np.linspace(-2, 2, 10)}, by="f12"),
    "group_effects": lambda result: result.effects(by="f5"),
}


def measure(name, path, saved, exact):
    """The fit saves its result, and the questions load it."""
    import subfit
    from benchmarks.workloads import WORKLOADS
    from subfit.analysis.averaging import answers

    wall, cpu = time.perf_counter(), time.process_time()
    if name == "fit":
        subfit.fit(path, **WORKLOADS["factors"].model, output=saved)
    else:
        table = QUESTIONS[name](subfit.load(saved))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(f"{name:14}{wall:6.1f} s wall{cpu:7.1f} s CPU{int(peak.split()[1]) / 1024:6.0f} MB", flush=True)
    if exact and name != "fit":
        answers.EXACT_WORK = np.inf
        truth = QUESTIONS[name](subfit.load(saved))
        gap, error = abs(table.estimate - truth.estimate) / truth.std_error, table.std_error / truth.std_error
        print(f"{'':14}at most {gap.max():.4f} standard errors off, and those {abs(error - 1).max():.2%}")


if __name__ == "__main__":
    from benchmarks.workloads import FACTORS, WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="*", default=list(QUESTIONS))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--levels", type=int, default=100, help="of the largest factor")
    parser.add_argument("--exact", action="store_true", help="compare with the averages of every row")
    options = parser.parse_intermixed_args()
    FACTORS["f100"] = options.levels
    stem = "factors" if options.levels == 100 else f"factors{options.levels}"
    data = WORKLOADS["factors"].data(options.folder, stem, options.rows)
    code = "import sys, benchmarks.margins as b; b.measure(*sys.argv[1:])"
    with tempfile.TemporaryDirectory() as scratch:
        for question in ("fit", *options.questions):
            arguments = question, data, f"{scratch}/fit.json", "yes" * options.exact
            subprocess.run([sys.executable, "-c", code, *arguments], check=True)
