"""Steps that run together share their passes, and get the answers that they would alone."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from subfit.engine import fit_job, open_data, read_job, scan_levels
from subfit.execution.driver import Reduction, drive, read, together
from subfit.execution.opening import open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import silent
from subfit.job.validation import nest, parse_job
from tests.execution.test_passes import numbered
from tests.support import assert_close
from tests.tables import clean, saved


@contextmanager
def passes_over(source, columns=("x",)):
    with open_scheduler(None, 2) as scheduler:
        yield Passes(source, columns, scheduler, silent)


def values(batch):
    return batch.numbers("x").tolist()


def listing(**keys):
    return read(Reduction("test", values, ["x"], 10, **keys))


def _opened(job):
    with open_data([job], None, silent) as source:
        job, variables = read_job(job, source)
        return job, source, partial(scan_levels, job, source, variables)


def test_each_block_is_read_once_for_all_that_want_it():
    steps = [listing(), listing(blocks=[7, 2], finalize=sum), listing(blocks=[2, 3], combine=max)]
    with passes_over(numbered(10)) as passes:
        everything, total, largest = drive(passes, together(steps))
    assert (sorted(everything), total, largest) == (list(range(10)), 9, [3])
    assert passes.count == pytest.approx(1)


def test_steps_of_different_lengths_take_the_passes_of_the_longest():
    def repeated(times):
        total = 0
        for _ in range(times):
            total += yield from listing(finalize=sum)
        return total

    with passes_over(numbered(4)) as passes:
        assert drive(passes, together([repeated(3), together([repeated(0), repeated(1)])])) == [18, [0, 6]]
    assert passes.count == pytest.approx(3)


def test_an_encoding_is_shared():
    encoded = []

    def encode(batch):
        encoded.append(batch.start)
        return batch

    with passes_over(numbered(3)) as passes:
        drive(passes, together([listing(encode=encode), listing(encode=encode)]))
    assert sorted(encoded) == [0, 1, 2]


@pytest.mark.parametrize(
    "second",
    [
        {"family": "baseline", "formula": "y ~ a * g + b", "method": "exact"},
        {"family": "adjacent", "formula": "y ~ a + b + g", "method": "two_step", "sample_size": 5000},
        {"family": "mixture", "formula": "a ~ b + g + y", "components": 1, "method": "exact"},
    ],
    ids=lambda keys: keys["family"],
)
def test_two_estimators_share_their_passes(second, tmp_path):
    path = str(saved(clean(600_000), tmp_path / "data.parquet"))
    first = {"family": "cumulative", "formula": "y ~ a + b + g", "method": "exact"}
    opened = [_opened(parse_job(nest({"path": path, **keys}))) for keys in (first, second)]

    def run(chosen):
        with passes_over(opened[0][1], list("yabg")) as passes:
            fits = drive(passes, together([fit_job(job, passes, scan) for job, _, scan in chosen]))
        return fits, passes.count

    alone, counts = zip(*(run([each]) for each in opened), strict=True)
    shared, count = run(opened)
    for ours, (theirs,) in zip(shared, alone, strict=True):
        spread = np.sqrt(theirs.inference.covariance.diagonal())
        assert_close(ours.inference.estimate, theirs.inference.estimate, 1e-4 * spread)
    assert min(counts) > 2
    assert count < max(counts) + 1
