"""A misspecified model, and planted outliers. These go through `subfit.fit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

import subfit
from benchmarks.studies.models import CASES, MIXTURE, MODELS, covariates, mixture_table, population
from benchmarks.studies.simulations import PILOT_SIZE, Record, Z
from subfit.arrays import Floats
from subfit.families.baseline import Baseline

DATA_SEED = 10**6
SIZE, OUTLIERS = 1600, 30
SAMPLED: dict[str, Any] = {"pilot_size": PILOT_SIZE, "sample_size": SIZE, "workers": 1}


def misspecified(replications: int, rows: int = 2**16) -> Iterator[Record]:
    """Remark 6: a proportional-odds line is fitted to curved baseline logits, on one data set."""
    random = np.random.default_rng(DATA_SEED)
    a, b = covariates(1, 2, rows, random)
    eta = np.array([a + 0.7 * a**2 - 1, np.sin(2 * b) + a * b])
    y = (random.random(rows) > Baseline(3, reference=2).outcomes(eta).cumsum(axis=0)[:-1]).sum(axis=0)
    table = pa.table({"y": y, "a": a, "b": b})
    keys: dict[str, Any] = {"family": "cumulative", "errors": "robust"}
    full = _field(subfit.fit(table, "y ~ a + b", method="exact", **keys), "estimate")
    for name in ("uniform", "mv", "corrected"):
        method: dict[str, Any] = (
            {"method": name} if name == "corrected" else {"method": "two_step", "criterion": name}
        )
        count = replications // 4 if name == "corrected" else replications
        fits = [
            subfit.fit(table, "y ~ a + b", seed=seed, **keys, **method, **SAMPLED) for seed in range(count)
        ]
        gap = np.array([_field(fit, "estimate") - full for fit in fits])
        error = np.array([_field(fit, "subsampling_error") for fit in fits])
        sampled = error[:, 0] > 0  # `corrected` may finish exactly
        yield {
            "method": name,
            "passes": np.mean([fit.document.passes for fit in fits]),
            "largest mean gap": np.abs(gap.mean(axis=0)).max(),
            "spread": gap.std(axis=0, ddof=1).mean(),
            "reported spread": error.mean(),
            "covers the MLE": np.mean(np.abs(gap) <= Z * error, where=sampled[:, None])
            if sampled.any()
            else None,
        }


def outliers(replications: int, rows: int = 2**16) -> Iterator[Record]:
    """Lemma 1: some rows of class 0 get an x1 of -300, which all but rules that class out."""
    people = population("adjacent", 1, rows)
    clean = people.table(DATA_SEED)
    planted = np.flatnonzero(clean["y"].to_numpy() == 0)[::97][:OUTLIERS]
    x1 = people.columns["x1"].copy()
    x1[planted] = -300
    dirty = clean.set_column(clean.column_names.index("x1"), "x1", pa.array(x1))
    target = _field(subfit.fit(clean, method="exact", **people.keys), "estimate")
    mv = {"method": "two_step", "criterion": "mv"}
    for label, table, method in (
        ("mv, clean data", clean, mv),
        ("mv", dirty, mv),
        ("mv, max_influence: 1", dirty, mv | {"max_influence": 1}),
        ("corrected", dirty, {}),
    ):
        count = replications if method else max(replications // 10, 1)
        fits = [subfit.fit(table, seed=seed, **people.keys, **method, **SAMPLED) for seed in range(count)]
        out = [
            [row.position for row in fit.document.left_out.rows] if fit.document.left_out else []
            for fit in fits
        ]
        yield {
            "fit": label,
            "passes": np.mean([fit.document.passes for fit in fits]),
            "MSE from the clean MLE": np.mean(
                [np.sum((_field(fit, "estimate") - target) ** 2) for fit in fits]
            ),
            "planted rows left out": np.mean([np.isin(planted, each).sum() for each in out]),
            "others left out": np.mean([np.isin(each, planted, invert=True).sum() for each in out]),
        }


def clean_drops(replications: int) -> Iterator[Record]:
    """The rows that `max_influence: 1` leaves out of data with no outliers."""
    screened = {"method": "two_step", "criterion": "mvc", "max_influence": 1, **SAMPLED}
    for seed in range(replications):
        left_out = subfit.fit(
            mixture_table(0.8, seed), seed=seed, starts=2, **MIXTURE, **screened
        ).document.left_out
        yield {"model": "mixture", "case": 1, "left out": left_out and left_out.count}
    for model in MODELS:
        for case in CASES:
            people = population(model, case)
            for seed in range(replications):
                left_out = subfit.fit(
                    people.table(seed), seed=seed, **people.keys, **screened
                ).document.left_out
                yield {"model": model, "case": case, "left out": left_out and left_out.count}


def _field(result: subfit.Result, name: str) -> Floats:
    return np.array([getattr(each, name) for each in result.document.coefficients])
