"""Predictions from a result: one row for each row of the data, in order, in bounded memory."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from subfit.analysis.opening import Reading, require_as_fitted
from subfit.analysis.restore import Restored, restore
from subfit.arrays import Floats, Ints, Mask
from subfit.document import Document
from subfit.estimators.reading import batch_rows
from subfit.execution.passes import Passes
from subfit.job.protection import data_paths, protect, protect_files
from subfit_io.columns import from_labels
from subfit_io.errors import JobError
from subfit_io.formats import locations_of
from subfit_io.formats.memory import with_index_of
from subfit_io.source import Batch, Source
from subfit_io.storage.location import address
from subfit_io.storage.output import check_writable, write_table

Unseen = Literal["error", "null"]

WINDOW_VALUES = 1 << 23
"""Output values that are computed at a time: 64 MB. Two windows are held at once."""
GROUP_VALUES = 1 << 21
"""Output values in one Parquet row group."""


@dataclass(frozen=True)
class Counts:
    """The rows written, and those among them that got nulls, by cause."""

    rows: int = 0
    incomplete: int = 0
    """A predictor is missing, a term is not finite, or a level is unseen."""
    separated: int = 0
    """The data were separated, and they leave some class's limit open on this row."""
    crossing: int = 0
    """Cumulative curves cross, so some probability would be negative."""


def predict(
    document: Document,
    reading: Reading,
    *,
    output: str | None,
    interval: bool,
    keep: Sequence[str],
    unseen: Unseen,
) -> "pa.Table | Counts":
    """See `Result.predict`."""
    if unseen not in ("error", "null"):
        raise JobError(f"unseen is {unseen!r}. Choose 'error' or 'null'.")
    restored, counts = restore(document), Counter[str]()
    with reading.open(document) as source:
        if output is not None:
            protect(address(output), [*locations_of(reading.data), *data_paths(document.job)], parquet=True)
            protect_files(address(output), source.files)
            check_writable(output)
        scorer = _scorer(document, restored, source, keep, unseen)
        width = len(scorer.schema)

        def batches(passes: Passes) -> Generator[pa.RecordBatch]:
            rows = 2 * batch_rows(restored.model)  # a row costs less than in a fit
            scored = passes.stream("predict", scorer, batch_rows=rows, window_rows=WINDOW_VALUES // width)
            with closing(scored):
                for batch, counted in scored:
                    counts.update(vars(counted))
                    yield batch
            source.inventory.verify()

        with reading.passes(source, scorer.columns) as passes, closing(batches(passes)) as stream:
            if output is None:
                table = pa.Table.from_batches(stream, scorer.schema)
                table = table.replace_schema_metadata({name: str(count) for name, count in counts.items()})
                return with_index_of(reading.data, table)
            write_table(output, scorer.schema, _row_groups(stream, GROUP_VALUES // width))
    return Counts(**counts)


@dataclass(frozen=True)
class _Scorer:
    restored: Restored
    unseen: Unseen
    kept: tuple[pa.Field, ...]
    labels: "pa.Array | None"
    """The classes, in the response's own type."""
    response: tuple[str, ...]
    """The response's columns, if the data have them and some prediction needs them."""

    @property
    def columns(self) -> list[str]:
        predictors = self.restored.model.matrix.design.variables.formula.columns
        return list(dict.fromkeys([*predictors, *self.response, *(field.name for field in self.kept)]))

    @cached_property
    def schema(self) -> pa.Schema:
        model = self.restored.model
        if self.labels is None:
            names, last = ["mean", *(model.family.posterior_names if self.response else ())], []
        else:
            names = [f"p_{label}" for label in model.matrix.design.classes]
            last = [("predicted", self.labels.type)]
        return pa.schema([*self.kept, *((name, pa.float64()) for name in names), *last])

    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, Counts]:
        model = self.restored.model
        rows, index = model.matrix.design.encode_new(batch, unseen=self.unseen)
        with np.errstate(all="ignore"):  # a row that overflows gets nulls below
            rows = model.matrix.working(rows)
            eta = model.linear_predictor(self.restored.theta, rows)
            values = model.outcomes(eta, rows)
            if self.response:
                response = model.matrix.design.encode_response(batch)[index]
                values = np.vstack([values, model.family.posteriors(eta, response)])
        finite = np.isfinite(eta).all(axis=0)
        crossing = finite & (model.family.can_cross and (values < 0).any(axis=0))
        sound = finite & ~crossing
        separated = sound & (bool(model.flat.size) and np.isnan(values).any(axis=0))
        if len(rows) < batch.length or not sound.all():
            values, scored = np.full((len(values), batch.length), np.nan), values[:, sound]
            values[:, index[sound]] = scored
        arrays = [_nullable(each, ~np.isnan(each)) for each in values]
        if self.labels is not None:
            arrays.append(self.labels.take(_nullable(*_most_probable(values))))
        carried = [batch.arrow(field.name) for field in self.kept]
        counts = Counts(
            batch.length, batch.length - int(finite.sum()), int(separated.sum()), int(crossing.sum())
        )
        return pa.RecordBatch.from_arrays([*carried, *arrays], schema=self.schema), counts


def _scorer(
    document: Document, restored: Restored, source: Source, keep: Sequence[str], unseen: Unseen
) -> _Scorer:
    design, keep = (
        restored.model.matrix.design,
        list(dict.fromkeys([keep] if isinstance(keep, str) else keep)),
    )
    formula = design.variables.formula
    observed = restored.model.family.posterior_names and all(
        name in source.types for name in formula.outcome.columns
    )
    response = formula.outcome.columns if observed else ()
    source.require([*formula.columns, *response, *keep])
    require_as_fitted(document, source, [*formula.columns, *response])
    kept = tuple(pa.field(name, source.arrow_type(name)) for name in keep)
    labels = from_labels(design.classes, document.design.response_type) if design.classes else None
    scorer = _Scorer(restored, unseen, kept, labels, response)
    for name in keep:
        if scorer.schema.names.count(name) > 1:
            raise JobError(
                f"Cannot keep the column {name!r}: a prediction has that name. Rename it in the data."
            )
    return scorer


def _most_probable(shares: Floats) -> tuple[Ints, Mask]:
    """Each row's class, and whether it is known: those with no share could not together have more."""
    known = ~np.isnan(shares.sum(axis=0))
    if not known.all():
        shares = np.nan_to_num(shares)
        known |= shares.max(axis=0) > 1 - shares.sum(axis=0)
    return _largest(shares), known


def _largest(values: Floats) -> Ints:
    """argmax down the columns. NumPy's own copies the array transposed, and takes several times as long."""
    best, number = values.max(axis=0), np.zeros(values.shape[1], np.uint8)
    beaten = np.ones(values.shape[1], bool)
    for each in values[:-1]:
        beaten &= each < best
        number += beaten
    return number


def _nullable(values: Floats | Ints, present: Mask) -> pa.Array:
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _row_groups(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    group, held = [], 0
    for batch in batches:
        group.append(batch)
        held += len(batch)
        if held >= rows:
            yield pa.Table.from_batches(group)
            group, held = [], 0
    if group:
        yield pa.Table.from_batches(group)
