"""python -m benchmarks.maxima [CASE ...]: print a row of the table for each data set and size."""

import argparse
import time
from pathlib import Path

import formulaic
import numpy as np

import subfit
from benchmarks.maxima import flexmix
from benchmarks.maxima.cases import DEVELOPMENT, HELD_OUT, Case
from subfit_io.errors import FitError

SAME = 0.01
"""In log-likelihood, beside three times the error that a subsampled fit reports."""
HEADINGS = "Data", "Rows", "K", "Best", "Seeds at it", "Worst seed", "flexmix", "Irregular", "Unsure", "CPU s"


def row(name: str, case: Case, size: int, seeds: range, cache: Path) -> list[str]:
    """The worst seed and flexmix are measured from the best seed's log-likelihood."""
    table, started = case.load(), time.process_time()
    values, errors, unsure = np.full(len(seeds), -np.inf), np.zeros(len(seeds)), 0
    for number, seed in enumerate(seeds):
        keys = {"family": "mixture", "components": size, "seed": seed, "workers": 1, **case.keys}
        try:
            fit = subfit.fit(table, case.formula, **keys).document
        except FitError:
            continue
        values[number], errors[number] = fit.log_likelihood, fit.log_likelihood_error or 0
        unsure += any(warning.code == "search_unsure" for warning in fit.warnings)
    seconds, best = (time.process_time() - started) / len(seeds), values.argmax()
    agreed = (values >= values[best] - SAME - 3 * np.hypot(errors, errors[best])).sum()

    y, x = (np.asarray(each, float) for each in formulaic.model_matrix(case.formula, table))
    judged = [flexmix.assess(x, y[:, 0], each) for each in flexmix.solutions(x, y[:, 0], size, cache)]
    regular, irregular = (
        max((value - values[best] for value, ok in judged if ok == wanted), default=-np.inf)
        for wanted in (True, False)
    )
    return [
        name,
        f"{len(table):,}",
        str(size),
        f"{values[best]:,.2f}",
        str(agreed),
        f"{values.min() - values[best]:z.2f}",
        f"{regular:z.2f}",
        f"{irregular:+.2f}" if irregular > 0 else "",
        str(unsure or ""),
        f"{seconds:.1f}",
    ]


def main() -> None:
    cases = DEVELOPMENT | HELD_OUT
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/subfit/flexmix")
    arguments = parser.parse_args()
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    for name in arguments.names or cases:
        for size in cases[name].sizes:
            cells = row(name, cases[name], size, range(arguments.seeds), arguments.cache)
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
