"""The data sets and models that are timed, and the peers that each is compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from subfit.families.cumulative import Cumulative
from subfit.simulate import BLOCK_ROWS, Simulation, write

M = 1_000_000
FLIGHTS = Path(__file__).parent.parent / "data" / "flights.parquet"
DELAYS = ["early", "on_time", "late", "very_late", "severe"]
FACTORS = {"f5": 5, "f12": 12, "f50": 50, "f100": 100}
RECORD_FACTORS = {"plan": 4, "channel": 10, "state": 50, "product": 200}


@dataclass(frozen=True)
class Workload:
    make: Callable[[Path, int], None]
    """Writes so many rows to the path."""
    rows: int
    model: Mapping[str, Any]
    peers: Mapping[str, int] = field(default_factory=dict)
    """Each peer, the fastest first, with the rows that it is given: all, or what it can hold and finish."""

    def data(self, folder: Path, name: str, rows: int) -> Path:
        path = folder / f"{name}-{rows}.parquet"
        if not path.exists():
            self.make(path, rows)
        return path


def simulated(
    rows: int, peers: Mapping[str, int], kind: type[Simulation] = Simulation, **settings: Any
) -> Workload:
    simulation = kind(**settings)
    return Workload(lambda path, n: write(replace(simulation, rows=n), path), rows, simulation.model(), peers)


class Fanned(Simulation):
    """Neighbouring lines also differ in slope, so their gap varies by 0.5 sigma from row to row."""

    def example(self):
        parallel = super().example()
        parallel.coefficients[:, 1:] *= 1 + 0.5 * np.arange(len(parallel.coefficients))[:, None]
        return parallel


def sorted_nominal(path: Path, rows: int) -> None:
    table = pa.concat_tables(Simulation(rows=rows, covariates=30, classes=5).tables())
    pq.write_table(table.sort_by("y"), path, row_group_size=BLOCK_ROWS, use_dictionary=False)


def factors(path: Path, rows: int) -> None:
    """Level k of each factor has a share in proportion to 1 / k. One row in a hundred lacks a value."""
    random = np.random.default_rng(0)
    effects = {name: random.normal(0, 0.3, size) for name, size in FACTORS.items()}
    shares = {
        name: 1 / np.arange(1, size + 1) / (1 / np.arange(1, size + 1)).sum()
        for name, size in FACTORS.items()
    }
    for folder, count in enumerate(random.multinomial(rows, shares["f12"])):
        x = (random.normal(size=(6, count)) + random.normal(size=count)) * 0.5**0.5
        codes = {name: random.choice(len(p), count, p=p) for name, p in shares.items() if name != "f12"}
        index = (
            np.linspace(-0.5, 0.6, 6) @ x
            + effects["f12"][folder]
            + sum(effects[k][v] for k, v in codes.items())
        )
        eta = np.array([[-1.2], [0], [1.3]]) + index + np.outer([-0.05, 0, 0.05], x[0])
        below = Cumulative(4).outcomes(eta)[:-1].cumsum(axis=0)
        columns = {"y": pa.array((random.random(count) > below).sum(axis=0, dtype=np.int8))}
        columns |= {f"x{k + 1}": pa.array(v, mask=random.random(count) < 0.01 / 9) for k, v in enumerate(x)}
        for name, code in codes.items():
            labels = pa.array([f"level{k:03}" for k in range(FACTORS[name])])
            columns[name] = labels.take(pa.array(code, mask=random.random(count) < 0.01 / 9))
        target = path / f"f12=level{folder:03}" / "part.parquet"
        target.parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), target, row_group_size=BLOCK_ROWS, compression="zstd")


def records(path: Path, rows: int) -> None:
    """A yes or no, from small integers with gaps, one amount and four text factors, as an export has them."""
    random = np.random.default_rng(0)
    effects = {name: random.normal(0, 0.3, size) for name, size in RECORD_FACTORS.items()}
    path.mkdir()
    for start in range(0, rows, 2 * M):
        count = min(2 * M, rows - start)
        numbers = {
            "age": random.integers(18, 90, count, np.int8),
            "visits": random.poisson(3, count).astype(np.int16),
            "year": random.integers(2010, 2025, count, np.int16),
            "amount": random.lognormal(0, 0.7, count).astype(np.float32),
        }
        eta = np.array([0.01, 0.1, -0.02, 0.2]) @ list(numbers.values()) + 38
        columns = {name: pa.array(v, mask=random.random(count) < 0.005) for name, v in numbers.items()}
        for name, size in RECORD_FACTORS.items():
            code = (size * random.random(count) ** 2).astype(int)
            columns[name] = pa.array([f"level{k:03}" for k in range(size)]).take(code)
            eta += effects[name][code]
        table = pa.table({"y": (random.logistic(size=count) < eta).astype(np.int8), **columns})
        pq.write_table(table, path / f"part-{start}.parquet", row_group_size=BLOCK_ROWS)


def claims(path: Path, rows: int) -> None:
    """Poisson counts over lognormal exposures. Four in five are zero."""
    random, slopes = np.random.default_rng(0), np.linspace(-0.15, 0.15, 20)
    covariates = Simulation(rows=rows, covariates=len(slopes))
    schema = pa.schema([("y", pa.int32()), *((name, pa.float64()) for name in [*covariates.names, "years"])])
    with pq.ParquetWriter(path, schema, use_dictionary=["y"]) as writer:
        for table in covariates.tables():
            x, years = (
                [table[name].to_numpy() for name in covariates.names],
                random.lognormal(0, 1, len(table)),
            )
            writer.write_table(pa.table([random.poisson(years * np.exp(slopes @ x - 2)), *x, years], schema))


def flights(path: Path, rows: int) -> None:
    table = pq.read_table(FLIGHTS)
    table = table.take(np.linspace(0, len(table) - 1, rows).astype(int))
    y = pc.index_in(table["delay"], pa.array(DELAYS))
    pq.write_table(
        pa.table(
            {
                "y": y,
                "hour": table["hour"],
                "log_distance": pc.ln(table["distance"]),
                "origin": table["origin"],
            }
        ),
        path,
    )


nominal = partial(simulated, family="baseline", covariates=30, classes=5)
ordinal = partial(simulated, 10 * M, covariates=30, classes=5)
mixture = partial(simulated, 10 * M, {"flexmix": 10 * M}, family="mixture", covariates=9)
tall = partial(simulated, peers={}, family="baseline", covariates=8, classes=3, float32=True)
SKLEARN = ("sklearn lbfgs", "sklearn lbfgs 1e-6", "sklearn newton-cholesky")
SMALL = {"family": "baseline", "formula": "y ~ ."}
CLAIMS = {"family": "poisson", "formula": "y ~ . - years + offset(log(years))"}
PARTLY_SHARED = ["x2", "x3", "x4", "x5", "x6", *FACTORS]

WORKLOADS = {
    "nominal": nominal(10 * M, {**dict.fromkeys((*SKLEARN, "spark"), 10 * M), "statsmodels": M}),
    "binary": simulated(30 * M, {"glum": 30 * M}, family="baseline", covariates=20, classes=2),
    "claims": Workload(claims, 30 * M, CLAIMS, {"glum": 30 * M}),
    "records": Workload(records, 20 * M, SMALL, {"glum": 20 * M}),
    "ordinal": ordinal({"clm": 5 * M, "statsmodels": 100_000}, family="cumulative"),
    "adjacent": ordinal({"vgam": 250_000}, family="adjacent"),
    "continuation": ordinal({"vgam": 250_000}, family="continuation"),
    "factors": Workload(
        factors,
        20 * M,
        {"family": "cumulative", "formula": "y ~ .", "shared": PARTLY_SHARED},
        {"clm": M // 2},
    ),
    "mixture2": mixture(),
    "mixture4": mixture(kind=Fanned, components=4, separation=2),
    "segments": replace(mixture(membership=3), peers={"flexmix": M // 2}),
    "parallel4": replace(mixture(components=4, separation=2), peers={}),
    "wide": simulated(2 * M, dict.fromkeys(SKLEARN[:2], 2 * M), family="baseline", covariates=200, classes=6),
    "flights": Workload(flights, 336_776, SMALL, dict.fromkeys(("statsmodels", "vgam"), 336_776)),
    "tiny": Workload(flights, 1000, SMALL, dict.fromkeys(("statsmodels", "vgam"), 1000)),
    "sorted": Workload(sorted_nominal, 10 * M, SMALL),
    "nominal40": nominal(40 * M, {}),
    "tall": tall(100 * M),
    "billion": tall(1000 * M),
}
