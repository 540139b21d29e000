"""Writes the sampled rows as Parquet, so that other tools can fit them with weights 1 / probability."""

from functools import partial

import numpy as np
import pyarrow as pa

from subfit.arrays import Ints
from subfit.estimators.fit import Fit
from subfit.execution.driver import Reduction, Steps, read
from subfit.numerics.sampling import Sample
from subfit_io.columns import arrow
from subfit_io.source import Batch
from subfit_io.storage.output import Outputs

BATCH_ROWS = 1 << 15
NO_SAMPLE = (
    "no_sample",
    "The fit used every row, so there is no subsample, and the file at estimator.save_sample has no rows. "
    "To be sure of one, use method: two_step.",
)


def save_sample(outputs: Outputs, location: str, fit: Fit) -> Steps[tuple[tuple[str, str], ...]]:
    """Write the model's columns as stored, with `row_number` and `probability`. Returns any warning.

    A fit without a sample writes no rows, so that an earlier run's sample cannot pass for this one's.
    """
    source, columns = fit.problem.passes.source, list(fit.model.matrix.design.variables.columns)
    position: Ints = np.empty(0, np.int64)
    probability = np.empty(0)
    batches: list[pa.RecordBatch] = []
    if fit.samples:
        sample = Sample.join(fit.samples)
        order = np.argsort(sample.rows.position, kind="stable")
        position, probability = sample.rows.position[order], sample.probability[order]
        batches = yield from read(Reduction("saving", partial(_pick, columns, position), columns, BATCH_ROWS))
    table = pa.Table.from_batches(batches, pa.schema([(name, source.arrow_type(name)) for name in columns]))
    for name, values in (
        ("row_number", arrow(position, pa.int64())),
        ("probability", arrow(probability, pa.float64())),
    ):
        while name in columns:
            name = f"_{name}"
        table = table.append_column(name, values)
    outputs.write_parquet(location, table.schema, [table])
    return () if fit.samples else (NO_SAMPLE,)


def _pick(columns: list[str], position: Ints, batch: Batch) -> list[pa.RecordBatch]:
    first, last = np.searchsorted(position, [batch.start, batch.start + batch.scanned])
    if first == last:
        return []
    index = arrow(np.searchsorted(batch.position, position[first:last]), pa.int64())
    return [pa.record_batch([batch.arrow(name).take(index) for name in columns], names=columns)]
