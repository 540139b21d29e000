"""Small data, read once. The fit's resident rows have no labels, so the batches themselves are held."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import TypeVar

from subfit.execution.driver import Reduction, Run, Steps, read
from subfit_io.source import CUT_ROWS, Batch

R = TypeVar("R")


def hold(columns: Sequence[str]) -> Steps[list[Batch]]:
    return read(Reduction("rows", _listed, columns, CUT_ROWS))


def on_batches(batches: Sequence[Batch], steps: Steps[R]) -> R:
    """Run steps that want all the data, with no pass."""
    run = Run(steps)
    while run.waiting:
        encoded = cache(lambda encode: list(map(encode, batches)))
        run.send(
            [each.finalize(reduce(each.combine, map(each.map, encoded(each.encode)))) for each in run.waiting]
        )
    return run.result


def _listed(batch: Batch) -> list[Batch]:
    return [batch]
