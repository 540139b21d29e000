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

from subfit.analysis.naming import membership_name
from subfit.arrays import Floats, Label
from subfit.execution.progress import Progress, silent
from subfit.families import FAMILIES
from subfit.families.base import Example
from subfit.limits import MAX_PARAMETERS, require_within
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
    link, component_family : as in `model`. Binomial components have a column `trials`.
    membership : how many covariates, from x1, a mixture's proportions depend on. Default none.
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
    link: str | None = None
    component_family: str | None = None
    membership: int | None = None

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise JobError(f"family cannot be {self.family!r}. Choose from: {', '.join(FAMILIES)}.")
        for name in (
            "classes",
            "components",
            "separation",
            "proportions",
            "link",
            "component_family",
            "membership",
        ):
            if getattr(self, name) is not None and name not in FAMILIES[self.family].example_keys:
                raise JobError(f"{name} does not apply to family {self.family}. Remove it.")
        require_within("rows", self.rows, 1, 10**15)
        require_within("covariates", self.covariates, 1, MAX_PARAMETERS)
        require_within("seed", self.seed, 0, 2**63 - 1)
        self.example()  # the family checks its own settings

    def example(self) -> Example:
        """The true model."""
        family = FAMILIES[self.family]
        if self.component_family:
            family = family.variant({"component_family": self.component_family})
        return family.example(vars(self), self._slopes)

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
        link = {"link": self.link} if self.link else {}
        return {"family": self.family, "formula": "y ~ .", **link, **self.example().keys}

    def truth(self) -> dict[tuple[str, Label | None], float]:
        """The true values, as a default fit reports them: by term, and by category or component."""
        example = self.example()
        family, terms = example.family, ["Intercept", *self.names]
        owners = family.owners(range(family.regressions + 1), example.constants)
        shared = self.names if family.keys.get("shared") == "all" else []
        truth = {
            (term, None if term in shared else owner): float(value)
            for owner, row in zip(owners, example.coefficients * family.coefficient_scale, strict=True)
            for term, value in zip(terms, row, strict=True)
        }
        for (kind, regression), value in zip(family.constants(), example.constants, strict=True):
            truth[kind, owners[regression]] = float(value)
        for owner, row in zip(owners[1:], example.membership, strict=False):
            truth |= {
                (membership_name(term), owner): float(value) for term, value in zip(terms, row, strict=False)
            }
        return dict(sorted(truth.items(), key=lambda item: item[0][1] or 0))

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
        trials = {"trials": np.full(rows, count, x.dtype)} if (count := self.example().trials) else {}
        return pa.table({"y": self._response(x, rng), **dict(zip(self.names, x, strict=True)), **trials})

    def _response(self, x: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        example = self.example()
        family, constants = example.family.restored(example.constants)
        eta = np.empty((family.predictors, x.shape[1]))
        intercepts, slopes = np.hsplit(example.coefficients, [1])
        eta[: family.regressions] = intercepts + slopes.astype(x.dtype) @ x
        eta[family.places("constant")] = constants[:, None]
        intercepts, slopes = np.hsplit(example.membership, [1])
        eta[family.places("membership")] = intercepts + slopes @ x[: slopes.shape[1]]
        if example.trials:
            family = family.with_trials(np.full(x.shape[1], example.trials))
        return family.draw(eta, rng).astype(np.int8 if family.categorical else x.dtype, copy=False)

    def _slopes(self, patterns: Floats) -> Floats:
        """Cosines give slopes of mixed sign and size. Each row's predictor has variance 1."""
        slopes = np.cos(np.outer(patterns, np.arange(1, self.covariates + 1)))
        variance = (1 - CORRELATION) * (slopes**2).sum(axis=1) + CORRELATION * slopes.sum(axis=1) ** 2
        return np.asarray(slopes / np.sqrt(variance)[:, None])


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
        "y": pa.int8() if FAMILIES[simulation.family].categorical else real,
        **dict.fromkeys(simulation.names + ["trials"] * bool(simulation.example().trials), real),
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
