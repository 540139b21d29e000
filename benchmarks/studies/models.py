"""The studies' models and covariates. Coefficients are in the order of `Model.natural`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from subfit.arrays import Floats
from subfit.families import FAMILIES

CASES = {1: "N(0, S)", 2: "N(1.5, S)", 3: "N(1, S) or N(-1, S)", 4: "t with 3 df"}
MODELS = ("S3.17", "cumulative", "adjacent", "continuation")
CUTS = np.array([-1.5, 1.5])


def covariates(case: int, count: int, rows: int, random: np.random.Generator) -> Floats:
    """(count, rows). S has ones on its diagonal and 0.5 elsewhere."""
    x: Floats = (random.standard_normal((count, rows)) + random.standard_normal(rows)) * 0.5**0.5
    match case:
        case 2:
            x += 1.5
        case 3:
            x += random.choice([-1, 1], rows)
        case 4:
            x /= np.sqrt(random.chisquare(3, rows) / 3)
    return x


@dataclass(frozen=True)
class Population:
    """Fixed covariates, from which each replication draws new responses."""

    columns: dict[str, Floats]
    keys: dict[str, Any]
    """Arguments for `subfit.fit`."""
    truth: Floats
    below: Floats
    """Each row's P(Y <= j)."""

    def table(self, seed: int) -> pa.Table:
        chance = np.random.default_rng([seed, 2]).random(self.below.shape[1])
        return pa.table({"y": (chance > self.below).sum(axis=0), **self.columns})


def population(model: str, case: int, rows: int = 2**16) -> Population:
    random = np.random.default_rng([case, 1])
    if model == "S3.17":
        x = covariates(case, 15, rows, random)
        keys: dict[str, Any] = {"family": "baseline", "formula": "y ~ . - 1", "reference": 2}
        eta, truth = np.outer([0.5, 1], x.sum(axis=0)), np.tile([0.5, 1], 15)
    else:
        x = covariates(case, 10, rows, random)
        x[6:] = np.tanh(x[6:])  # bounded, or the true cumulative curves would cross
        keys = {
            "family": model,
            "formula": "y ~ x1 + x2 + x3 + x4 + x5 + x6",
            "extra_terms": {0: ["x7", "x8"], 1: ["x9", "x10"]},
            "direction": "lower",
        }
        eta = CUTS[:, None] + 0.5 * (x[:6].sum(axis=0) + x[6:].reshape(2, 2, rows).sum(axis=1))
        truth = np.append(CUTS, np.full(10, 0.5))
    below = (
        FAMILIES[keys["family"]]
        .build({"reference": 2, "direction": "lower"}, 3)
        .outcomes(eta)
        .cumsum(axis=0)[:-1]
    )
    return Population(_named(x), keys, truth, below)


MIXTURE: dict[str, Any] = {"family": "mixture", "formula": "y ~ .", "components": 2}


def mixture_table(share: float, seed: int, rows: int = 100_000) -> pa.Table:
    """Lee, Schifano and Wang's model: coefficients all 1 with probability `share`, else all 4."""
    random = np.random.default_rng([seed, 3])
    x = covariates(1, 3, rows, random)
    mean = np.where(random.random(rows) < share, 1, 4) * (1 + x.sum(axis=0))
    return pa.table({"y": mean + random.standard_normal(rows), **_named(x)})


def _named(x: Floats) -> dict[str, Floats]:
    return {f"x{number}": column for number, column in enumerate(x, 1)}
