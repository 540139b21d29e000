"""What a pass costs for each block, apart from reading it: `python -m benchmarks.scaling`.

The blocks hold a few made-up rows each, so that only Dask's work and the merging of summaries are left.
The summary is a real pass's kind: totals, and a sample whose size does not depend on the number of blocks.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import click
import dask.config
import distributed
import numpy as np
import psutil
import pyarrow as pa
from distributed.comm import tcp

from subfit.design.encoding.rows import Rows
from subfit.execution.opening import open_scheduler
from subfit.execution.passes import Passes, _reduce, _Work
from subfit.execution.progress import silent
from subfit.execution.schedulers import graph_of
from subfit.numerics.sampling import Reservoir, draw_rows
from subfit_io.source import Batch, Block, Candidates, Columns, Source
from tests.servers import Servers

BLOCK_ROWS, SAMPLE_ROWS, WIDTH = 20, 10_000, 30


@dataclass(frozen=True, eq=False)
class Ones(Candidates):
    location: str
    """Unused, but it gives the block the weight of a real one."""

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        yield self.rows, {"x": np.ones(self.rows)}


def source_of(blocks: int) -> Source:
    pieces = (Ones(n * BLOCK_ROWS, BLOCK_ROWS, f"s3://bucket/table/part-{n}.parquet") for n in range(blocks))
    return Source(
        {"x": pa.float64()}, [Block((piece,)) for piece in pieces], [BLOCK_ROWS] * blocks, BLOCK_ROWS * blocks
    )


def summarize(rate: float, batch: Batch) -> tuple[int, np.ndarray, Reservoir]:
    x = batch.numbers("x")
    rows = Rows(
        dense=np.tile(x, (WIDTH, 1)),
        codes=np.empty((0, len(x)), np.intp),
        response=np.zeros(len(x), np.intp),
        weight=x,
        position=batch.position,
    )
    return len(x), np.ones((WIDTH, WIDTH)), draw_rows(rows, rate * x, 0, 0, 2 * SAMPLE_ROWS)


def count_received() -> list[int]:
    """From now on, note the size of every read that Dask makes from this process's sockets."""
    sizes, read = [], tcp.read_bytes_rw

    async def counted(stream, size):
        sizes.append(size)
        return await read(stream, size)

    tcp.read_bytes_rw = counted
    return sizes


def measure(blocks: int, address: str | None, pids: Sequence[int], received: list[int]) -> list[str]:
    def cpu() -> np.ndarray:
        return np.array([sum(psutil.Process(pid).cpu_times()[:2]) for pid in (os.getpid(), *pids)])

    source = source_of(blocks)
    work = partial(summarize, SAMPLE_ROWS / source.rows)
    with open_scheduler(address, 2) as scheduler:
        start = time.process_time()
        passes = Passes(source, ["x"], scheduler, silent)
        tasks = len(graph_of(_reduce(passes._map(_Work(["x"], BLOCK_ROWS, work, 1), range(blocks)))))
        built = time.process_time() - start
        received.clear()
        start, before = time.perf_counter(), cpu()
        rows, _, reservoir = passes.fold("pass", work, batch_rows=BLOCK_ROWS)
        reservoir.close()
        wall, used = time.perf_counter() - start, cpu() - before
    assert rows == source.rows
    cells = ["cluster" if address else "threads", f"{blocks:,}", f"{tasks:,}"]
    cells += [f"{seconds:.2f}" for seconds in (built, wall, *used)]
    if not address:
        return cells + [""] * 4
    return [*cells, f"{psutil.Process(pids[0]).memory_info().rss / 1e6:.0f}", f"{sum(received) / 1e6:.2f}"]


@click.command()
@click.argument("blocks", type=int, nargs=-1)
@click.option("--only", type=click.Choice(["threads", "cluster"]))
def main(blocks: Sequence[int], only: str | None) -> None:
    """Time one pass over each number of BLOCKS (1000 10000 100000), on threads and on a cluster."""

    def show(cells: Sequence[str]) -> None:
        click.echo(f"| {' | '.join(cells)} |")

    blocks, received = blocks or (1_000, 10_000, 100_000), count_received()
    heads = ["On", "Blocks", "Tasks", "Build CPU s", "Pass wall s", "Driver CPU s", "Scheduler CPU s"]
    heads += ["Worker CPU s", "Scheduler MB", "MB to driver"]
    show(heads)
    show(["---"] * len(heads))
    for number in () if only == "cluster" else blocks:
        show(measure(number, None, [], received))
    if only == "threads":
        return
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"})
    with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        worker = servers.start_worker(threads=2, OPENBLAS_NUM_THREADS="1")  # as under a nanny
        pids = [servers.scheduler.pid, worker.pid]
        with distributed.Client(servers.address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=60)
        measure(SAMPLE_ROWS // BLOCK_ROWS, servers.address, pids, received)  # so that imports are not timed
        for number in blocks:
            show(measure(number, servers.address, pids, received))


if __name__ == "__main__":
    from benchmarks import scaling  # under this name, workers import the blocks' class and are not sent it

    scaling.main()
