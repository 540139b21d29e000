"""Simulated data with known coefficients, of any size.

The covariates x1, x2, ... are standard normal with correlation 0.5, and the response is y. The truth
depends on the model's settings alone; the seed changes only the rows.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from subfit.arrays import Floats
from subfit.execution.progress import Progress, silent
from subfit.families import LINKS, Categorical, categorical
from subfit.limits import MAX_CLASSES, MAX_COMPONENTS, MAX_PARAMETERS
from subfit_io.errors import JobError
from subfit_io.storage.output import check_writable, write_parquet

CORRELATION = 0.5
BLOCK_ROWS = 250_000
BLOCK_CELLS = 50_000_000
"""Blocks of more than 200 covariates get fewer rows, to bound memory."""
MARK = "subfit_simulation"
"""A metadata key, by which `write` knows its own earlier output."""


@dataclass(frozen=True)
class Simulation:
    """A model and a number of rows to draw from it.

    Parameters
    ----------
    classes : the categorical families' number of classes, labelled from 0. Default 3.
    components : a mixture's size. Default 2.
    separation : sigmas between neighbouring components, whose slopes are then equal. Default 3, but two
        components default to Lee, Schifano and Wang's: coefficients all 1 and all 4, in shares 0.8 and 0.2.
    proportions : relative sizes of the components, or of the classes where the covariates are 0.
    """

    family: str = "baseline"
    rows: int = 1_000_000
    covariates: int = 5
    classes: int | None = None
    components: int | None = None
    separation: float | None = None
    proportions: Sequence[float] | None = None
    float32: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        mixture = self.family == "mixture"
        if not mixture and self.family not in LINKS:
            raise JobError(f"family cannot be {self.family!r}. Choose from: {', '.join(LINKS)}, mixture.")
        for name in ("classes",) if mixture else ("components", "separation"):
            if getattr(self, name) is not None:
                raise JobError(f"{name} does not apply to family {self.family}. Remove it.")
        groups = ("components", 1, MAX_COMPONENTS) if mixture else ("classes", 2, MAX_CLASSES)
        for value, name, low, high in (
            (self.rows, "rows", 1, 10**15),
            (self.covariates, "covariates", 1, MAX_PARAMETERS),
            (self.groups, *groups),
            (self.separation or 0, "separation", 0, 10**6),
            (self.seed, "seed", 0, 2**63 - 1),
        ):
            if not low <= value <= high:
                raise JobError(f"{name} should be from {low:,} to {high:,}; got {value}.")
        given = self.proportions
        if given is not None and (len(given) != self.groups or not all(0 < p < np.inf for p in given)):
            raise JobError(f"proportions should be {self.groups} positive numbers, to match the {groups[0]}.")

    @property
    def groups(self) -> int:
        """The number of classes or components."""
        for count in (self.classes, self.components):
            if count is not None:
                return count
        if self.proportions is not None:
            return len(self.proportions)
        return 2 if self.family == "mixture" else 3

    @property
    def names(self) -> list[str]:
        return [f"x{k + 1}" for k in range(self.covariates)]

    @property
    def block_rows(self) -> int:
        return min(BLOCK_ROWS, BLOCK_CELLS // self.covariates)

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.block_rows)

    def model(self) -> dict[str, Any]:
        """The `model` section of a job that fits these data."""
        size = {"components": self.groups} if self.family == "mixture" else {}
        return {"family": self.family, "formula": "y ~ .", **size}

    def truth(self) -> dict[tuple[str, int | None], float]:
        """The true values, as a default fit reports them: by term, and by category or component."""
        terms, shares = ["Intercept", *self.names], self._shares()
        if self.family == "mixture":
            table = np.column_stack([self._coefficients(), np.ones(self.groups), shares])
            terms += ["sigma", "proportion"]
            table = table[np.argsort(-shares, kind="stable")]
        else:
            table = self._coefficients() * (1 if self.family == "baseline" else -1)
        first, shared = (1, []) if self.family in ("baseline", "mixture") else (0, self.names)
        return {
            (term, None if term in shared else owner): float(value)
            for owner, row in enumerate(table, first)
            for term, value in zip(terms, row, strict=True)
        }

    def tables(self) -> Iterator[pa.Table]:
        """The rows, block by block."""
        return map(self.block, range(self.blocks))

    def block(self, index: int) -> pa.Table:
        """One block, which does not depend on the others."""
        rows = min(self.block_rows, self.rows - index * self.block_rows)
        rng = np.random.default_rng([self.seed, index])
        x = np.empty((self.covariates, rows), np.float32 if self.float32 else np.float64)
        common = rng.standard_normal(rows, x.dtype) * CORRELATION**0.5

        def fill(column: NDArray[Any], stream: np.random.Generator) -> None:
            stream.standard_normal(dtype=x.dtype, out=column)
            column *= (1 - CORRELATION) ** 0.5
            column += common

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(fill, x, rng.spawn(self.covariates)))
        return pa.table({"y": self._response(x, rng), **dict(zip(self.names, x, strict=True))})

    def _response(self, x: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        coefficients, rows = self._coefficients(), x.shape[1]
        eta = coefficients[:, :1] + coefficients[:, 1:].astype(x.dtype) @ x
        if self.family == "mixture":
            means = eta[rng.choice(self.groups, rows, p=self._shares()), np.arange(rows)]
            return np.asarray(rng.normal(means), x.dtype)
        bounds = self._link().probabilities(eta)[:-1].cumsum(axis=0)
        return np.asarray((bounds < rng.random(rows)).sum(axis=0, dtype=np.int8))

    def _link(self) -> Categorical:
        return categorical(self.family, self.groups, 0)

    @property
    def _as_in_paper(self) -> bool:
        return self.family == "mixture" and self.groups == 2 and self.separation is None

    def _shares(self) -> Floats:
        # Unequal by default, so that a fit puts the components in a known order.
        default = [4, 1] if self._as_in_paper else range(2 * self.groups, self.groups, -1)
        sizes: Floats = np.array(default if self.proportions is None else self.proportions, float)
        return sizes / float(sizes.sum())

    def _coefficients(self) -> Floats:
        """One row for each linear predictor, intercept first, in the papers' sign."""
        if self._as_in_paper:
            return np.outer([1.0, 4.0], np.ones(1 + self.covariates))
        if self.family == "mixture":
            intercepts = (3.0 if self.separation is None else self.separation) * np.arange(self.groups)
        else:
            intercepts = self._link().logits(self._shares())
        # Cosines give slopes of mixed sign and size. Each row is scaled so that its predictor has variance 1.
        pattern = np.arange(1, self.groups) if self.family == "baseline" else np.ones(len(intercepts))
        slopes = np.cos(np.outer(pattern, np.arange(1, self.covariates + 1)))
        variance = (1 - CORRELATION) * (slopes**2).sum(axis=1) + CORRELATION * slopes.sum(axis=1) ** 2
        return np.column_stack([intercepts, slopes / np.sqrt(variance)[:, None]])


def write(simulation: Simulation, path: str | os.PathLike[str], progress: Progress = silent) -> None:
    """Write a .parquet file or a .zarr store. Nothing is replaced but an earlier simulation."""
    target = Path(path).expanduser().resolve()
    if "://" in str(path) or target.suffix not in (".parquet", ".zarr"):
        raise JobError("Simulated data need a local path that ends in .parquet or .zarr.")
    if target.exists() and not _is_simulation(target):
        raise JobError(
            f"{target} exists, and is not simulated data. Choose another path, or delete it first."
        )

    def tables() -> Iterator[pa.Table]:
        for index in range(simulation.blocks):
            progress("simulating", index, simulation.blocks)
            yield simulation.block(index)
        progress("simulating", simulation.blocks, simulation.blocks)

    real = pa.float32() if simulation.float32 else pa.float64()
    fields = {
        "y": real if simulation.family == "mixture" else pa.int8(),
        **dict.fromkeys(simulation.names, real),
    }
    schema = pa.schema(fields, metadata={MARK: repr(simulation)})
    if target.suffix == ".zarr":
        _write_zarr(simulation, target, schema, tables())
    else:
        check_writable(str(target))
        write_parquet(str(target), schema, tables())


def _is_simulation(target: Path) -> bool:
    with suppress(OSError, ValueError):
        if target.suffix == ".parquet":
            return MARK.encode() in (pq.read_schema(target).metadata or {})
        import zarr

        made = zarr.open_group(target, mode="r").attrs.get(MARK)
        return isinstance(made, list) and set(made) == {p.name for p in target.iterdir() if p.is_dir()}
    return False


def _write_zarr(simulation: Simulation, target: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    """The store is built beside the target and moved into place, since half a store would read as zeros."""
    import zarr

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".subfit-", dir=target.parent) as folder:
        draft, step = Path(folder, target.name), min(simulation.block_rows, simulation.rows)
        store = zarr.create_group(draft, attributes={MARK: schema.names})
        arrays = [
            store.create_array(
                field.name,
                shape=(simulation.rows,),
                chunks=(step,),
                dtype=field.type.to_pandas_dtype(),
                dimension_names=["row"],
                config={"write_empty_chunks": True},
            )
            for field in schema
        ]
        for index, table in enumerate(tables):
            for array, column in zip(arrays, table.columns, strict=True):
                array[index * step : (index + 1) * step] = column.to_numpy()
        if target.exists():
            shutil.move(target, Path(folder, "replaced"))
        draft.rename(target)
