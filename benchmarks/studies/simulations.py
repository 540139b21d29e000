"""The replicated studies. Each yields one record for each fit, or for each cell of a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.studies.models import MIXTURE, mixture_table, population
from benchmarks.studies.trial import Outcome, Trial
from subfit.arrays import Floats
from subfit.estimators import Criterion
from subfit.execution.opening import open_scheduler

Record = dict[str, Any]

PILOT_SIZE, SIZES = 400, (600, 1000, 1600)
CRITERIA: tuple[Criterion, ...] = ("uniform", "mvc", "mv", "fmv_rs", "fmv_rp")
"""`mv_beta` is `mv` when all parameters are regression coefficients."""
SHARES = (0.0, 0.1, 0.2, 0.5, 0.9)
MIXTURE_PILOT, MIXTURE_SIZES = 500, (500, 1000, 1500, 2000)
MIXTURE_CRITERIA: tuple[Criterion, ...] = ("uniform", "mv", "mvc", "mv_beta")
SMALLER_EVERY, CORRECTED_EVERY = 2, 4
"""To save time, smaller n run in every second replication; `corrected`, at the largest, in every fourth."""
Z = 1.959964


def multinomial(
    model: str,
    case: int,
    replications: int,
    *,
    rows: int = 2**16,
    sizes: Sequence[int] = SIZES,
    criteria: Sequence[Criterion] = CRITERIA,
    shares: Sequence[float] = (),
) -> Iterator[Record]:
    """Section S3 of Ye, Yu and Ai: squared error about the truth, and 95% intervals.

    Each criterion at each size with rho = 0.2, and `mv` at the largest with each of the other `shares`.
    """
    people, largest = population(model, case, rows), max(sizes)
    with open_scheduler(None, 1) as scheduler:
        for seed in range(replications):
            trial = Trial(
                people.table(seed), {**people.keys, "pilot_size": PILOT_SIZE, "seed": seed}, scheduler
            )
            due = [n for n in sizes if n == largest or seed % SMALLER_EVERY == 0]
            fits = {(str(name), n, 0.2): trial.two_step(name, n) for name in criteria for n in due}
            fits |= {("replacement", n, 0.2): trial.two_step("mv", n, replacement=True) for n in due}
            fits |= {("mv", largest, rho): trial.two_step("mv", largest, rho) for rho in shares if rho != 0.2}
            if seed % CORRECTED_EVERY == 0:
                fits["corrected", largest, 0.2] = trial.corrected(largest)
            for (method, n, rho), outcome in fits.items():
                cell = {"model": model, "case": case, "N": rows, "method": method, "n": n, "rho": rho}
                yield cell | _judged(outcome, people.truth)


def _judged(outcome: Outcome | None, truth: Floats) -> Record:
    if outcome is None:
        return {"failed": 1}
    error, reach = outcome.estimate - truth, Z * np.sqrt(outcome.variance)
    return {"failed": 0, "mse": error @ error, "coverage": np.mean(np.abs(error) <= reach)}


def mixture(share: float, replications: int, sizes: Sequence[int] = MIXTURE_SIZES) -> Iterator[Record]:
    """Table 1 of Lee, Schifano and Wang: the 11 parameters' summed variances, empirical and estimated."""
    found: dict[tuple[str, int], list[Outcome | None]] = {}
    with open_scheduler(None, 1) as scheduler:
        for seed in range(replications):
            keys = {**MIXTURE, "pilot_size": MIXTURE_PILOT, "starts": 2, "seed": seed}
            trial = Trial(mixture_table(share, seed), keys, scheduler)
            fits = {
                (str(name), n): trial.two_step(name, n, 0.0, replacement=True)
                for name in MIXTURE_CRITERIA
                for n in sizes
            }
            if seed % CORRECTED_EVERY == 0:
                fits["corrected", max(sizes)] = trial.corrected(max(sizes))
            for cell, outcome in fits.items():
                found.setdefault(cell, []).append(outcome)
    for (method, n), outcomes in found.items():
        estimates, variances = np.array([_in_order(each) for each in outcomes if each]).transpose(1, 0, 2)
        yield {
            "share": share,
            "method": method,
            "n": n,
            "empirical": estimates.var(axis=0, ddof=1).sum(),
            "estimated": variances.mean(axis=0).sum(),
            "failed": len(outcomes) - len(estimates),
        }


def _in_order(outcome: Outcome) -> Floats:
    """Estimates and variances with the flatter component first, and without the second proportion."""
    paired = np.reshape([outcome.estimate, outcome.variance], (2, -1, 2))
    return paired[..., np.argsort(paired[0, 1])].reshape(2, -1)[:, :-1]
