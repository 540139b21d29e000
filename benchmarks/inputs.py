"""`python -m benchmarks.inputs`: `subfit.fit` on each kind of input, and each family under each method.

Times are in one process, after imports; the best of two.
"""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any

import click
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import zarr
from distributed import Client

import subfit
from benchmarks.peers import CORES, bare_read
from subfit.families import FAMILIES
from subfit.simulate import BLOCK_ROWS, Simulation, write

METHODS = {"corrected": {}, "exact": {}, "two_step": {"sample_size": 50_000}}


def seconds(work: Callable[[], object]) -> float:
    return min(repeat(work, number=1, repeat=2))


def read_zarr(path: Path) -> None:
    arrays = [array for _, array in zarr.open_group(path, mode="r").arrays()]

    def read(start: int) -> None:
        for array in arrays:
            array[start : start + BLOCK_ROWS]

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(read, range(0, arrays[0].shape[0], BLOCK_ROWS)))


def time_inputs(folder: Path, rows: int) -> None:
    simulation = Simulation(rows=rows, covariates=30, classes=5)
    parquet, store = folder / "nominal.parquet", folder / "nominal.zarr"
    for path in (parquet, store):
        write(simulation, path)
    os.sync()

    def show(name: str, data: Any, read: Callable[[], object] | None = None, formula: str = "y ~ .") -> None:
        fit, bare = (
            seconds(partial(subfit.fit, data, formula, family="baseline")),
            seconds(read) if read else 0,
        )
        print(f"| {name} | {fit:.2f} | {bare:.2f} | {fit - bare:.2f} |", flush=True)

    print("| Input | Fit (s) | Its bare read (s) | Difference (s) |\n|---|--:|--:|--:|")
    read_parquet = partial(bare_read, str(parquet))
    show("Parquet", parquet, read_parquet)
    show("Zarr", store, partial(read_zarr, store))
    table = pq.read_table(parquet)
    show("Arrow table", table)
    show("pandas", table.to_pandas())
    show("Polars", pl.from_arrow(table))
    array = da.from_array(np.column_stack(table.columns), chunks=(BLOCK_ROWS, -1), name=False)
    show("Dask array, in memory", array, formula="X_0 ~ .")
    del table, array
    frame = dd.read_parquet(parquet, split_row_groups=True)
    show(
        "Dask DataFrame, from Parquet", frame, lambda: frame.map_partitions(lambda part: part.shape).compute()
    )
    with Client(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        show("Parquet, on a local cluster", parquet, read_parquet)


def time_methods(folder: Path, rows: int) -> None:
    print(
        f"\n| Family | Rows | {' | '.join(f'`{method}` (s)' for method in METHODS)} |\n|---|--:|--:|--:|--:|"
    )
    for family in FAMILIES:
        for size in (rows // 100, rows // 2):
            simulation, path = Simulation(family, size, covariates=12), folder / "family.parquet"
            write(simulation, path)
            fits = [
                partial(subfit.fit, path, **simulation.model(), method=m, **keys)
                for m, keys in METHODS.items()
            ]
            print(
                f"| {family} | {size:,} | {' | '.join(f'{seconds(fit):.2f}' for fit in fits)} |", flush=True
            )


@click.command()
@click.option("--rows", default=10_000_000)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_inputs(Path(folder), rows)
        time_methods(Path(folder), rows)


if __name__ == "__main__":
    main()
