"""Predictions from a result: one row for each row of the data, in order, in bounded memory."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit.analysis.intervals import Intervals
from subfit.analysis.opening import Reading, require_as_fitted
from subfit.analysis.predictor import Predictor, Unseen, faults, index_in, most_probable
from subfit.analysis.restore import restore
from subfit.arrays import Ints, Mask
from subfit.document import Document
from subfit.estimators.reading import batch_rows
from subfit.execution.passes import Passes
from subfit.job.protection import data_paths, protect, protect_files
from subfit.numerics.model import Model
from subfit_io.columns import from_labels
from subfit_io.errors import JobError
from subfit_io.formats import locations_of
from subfit_io.formats.memory import is_pandas_frame, with_index_of
from subfit_io.source import Batch, Source
from subfit_io.storage.location import address
from subfit_io.storage.output import check_writable, write_table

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


class Scoring(Protocol):
    """From a batch to its predictions, a row for each of its rows."""

    @property
    def columns(self) -> Sequence[str]: ...
    @property
    def batch_rows(self) -> int: ...
    @property
    def schema(self) -> pa.Schema: ...
    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, Counts]: ...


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
    with reading.open([document], read_columns(document)) as source:
        scorer = scorer_of(document, source, interval, unseen, keep)
        return stream_predictions(scorer, document, source, reading, output)


def stream_predictions(
    scorer: Scoring, document: Document, source: Source, reading: Reading, output: str | None
) -> "pa.Table | Counts":
    counts, positions = Counter[str](), list[Ints]()
    if output is not None:
        protect(address(output), [*locations_of(reading.data), *data_paths(document.job)], parquet=True)
        protect_files(address(output), source.files)
        check_writable(output)
    width, frame = len(scorer.schema), reading.data if output is None else None
    reindexed = reading.filter is not None and is_pandas_frame(frame)

    def batches(passes: Passes) -> Generator[pa.RecordBatch]:
        score, rows = partial(_located, scorer, reindexed), scorer.batch_rows
        scored = passes.stream("predict", score, batch_rows=rows, window_rows=WINDOW_VALUES // width)
        with closing(scored):
            for batch, counted, position in scored:
                counts.update(vars(counted))
                positions.extend(position)
                yield batch
        source.inventory.verify()

    with reading.passes(source, scorer.columns) as passes, closing(batches(passes)) as stream:
        if output is None:
            table = pa.Table.from_batches(stream, scorer.schema)
            table = table.replace_schema_metadata({name: str(count) for name, count in counts.items()})
            return with_index_of(_rows_of(frame, positions) if reindexed else frame, table)
        write_table(output, scorer.schema, _row_groups(stream, GROUP_VALUES // width))
    return Counts(**counts)


@dataclass(frozen=True)
class _Scorer:
    predictor: Predictor
    intervals: Intervals | None
    kept: tuple[pa.Field, ...]
    labels: "pa.Array | None"
    """The classes, in the response's own type."""
    response: tuple[str, ...]
    """The response's columns, if the data have them and some prediction needs them."""

    @property
    def model(self) -> Model:
        return self.predictor.restored.model

    @property
    def columns(self) -> list[str]:
        predictors = self.model.matrix.design.variables.formula.columns
        return list(dict.fromkeys([*predictors, *self.response, *(field.name for field in self.kept)]))

    @property
    def batch_rows(self) -> int:
        """Without gradients, a row costs less than in a fit."""
        return batch_rows(self.model) * (1 if self.intervals else 2)

    @cached_property
    def schema(self) -> pa.Schema:
        outcomes = [f"p_{label}" for label in self.model.matrix.design.classes] or ["mean"]
        bounds = [f"{name}_{end}" for name in outcomes for end in ("low", "high") if self.intervals]
        further = self.model.family.further_columns(observed=bool(self.response))
        taken = {field.name for field in self.kept}
        last = [] if self.labels is None else [("predicted", self.labels.type)]
        numbers = [(name, pa.float64()) for name in outcomes] + [
            ("predicted_" * (name in taken) + name, pa.from_numpy_dtype(kind))
            for name, kind in further.items()
        ]
        return pa.schema([*self.kept, *numbers, *last, *((name, pa.float64()) for name in bounds)])

    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, Counts]:
        model, (rows, eta, _) = self.model, self.predictor.scorable(batch)
        index = None if len(rows) == batch.length else index_in(batch, rows)
        with np.errstate(all="ignore"):  # a row that overflows gets nulls below
            outcomes = model.outcomes(eta, rows)
            values, bounds = list(outcomes), []
            if self.response:
                response, trials = model.matrix.design.encode_response(batch)[
                    :, slice(None) if index is None else index
                ]
                values += model.family.with_trials(trials).further(eta, response)
            else:
                values += model.family.further(eta, None)
            if self.intervals:
                bounds = [
                    end for ends in zip(*self.intervals(eta, outcomes, rows), strict=True) for end in ends
                ]
        finite, crossing, separated = faults(model, rows, eta, outcomes)
        placed = partial(_placed, batch.length, index, finite & ~crossing)
        arrays = [placed(each, ~np.isnan(each)) for each in values]
        if self.labels is not None:
            arrays.append(self.labels.take(placed(*most_probable(outcomes))))
        arrays += [placed(each, ~np.isnan(each)) for each in bounds]
        carried = [batch.arrow(field.name) for field in self.kept]
        counted = (int(np.count_nonzero(each)) for each in (separated, crossing))
        counts = Counts(batch.length, batch.length - int(np.count_nonzero(finite)), *counted)
        return pa.RecordBatch.from_arrays([*carried, *arrays], schema=self.schema), counts


def read_columns(document: Document) -> list[str]:
    """The predictors' columns, and then the response's if some prediction can use them."""
    return _read_by(restore(document).model)


def _read_by(model: Model) -> list[str]:
    formula = model.matrix.design.variables.formula
    observed = formula.observed if model.family.further_columns(observed=True) else ()
    return [*formula.columns, *(name for part in observed for name in part.columns)]


def kept_fields(source: Source, keep: Sequence[str]) -> tuple[pa.Field, ...]:
    source.require(names := list(dict.fromkeys([keep] if isinstance(keep, str) else keep)))
    return tuple(pa.field(name, source.arrow_type(name)) for name in names)


def scorer_of(
    document: Document, source: Source, interval: bool, unseen: Unseen, keep: Sequence[str] = ()
) -> Scoring:
    predictor = Predictor(restore(document), unseen, whole=interval)
    design = predictor.restored.model.matrix.design
    predictors = design.variables.formula.columns
    response = tuple(_read_by(predictor.restored.model)[len(predictors) :])
    response = response if set(response) <= source.types.keys() else ()
    source.require([*predictors, *response, *([keep] if isinstance(keep, str) else keep)])
    require_as_fitted(document, source, [*predictors, *response])
    kept = kept_fields(source, keep)
    labels = from_labels(design.classes, document.design.response_type) if design.classes else None
    intervals = Intervals.of(document, predictor.restored) if interval else None
    return with_distinct_names(_Scorer(predictor, intervals, kept, labels, response), kept)


def with_distinct_names(scorer: Scoring, kept: Sequence[pa.Field]) -> Scoring:
    for name in [name for name, times in Counter(scorer.schema.names).items() if times > 1]:
        if any(field.name == name for field in kept):
            raise JobError(
                f"Cannot keep the column {name!r}: a prediction has that name. Rename it in the data."
            )
        raise JobError(f"{name!r} would name two predictions. Rename that class or model.")
    return scorer


def _located(scorer: Scoring, wanted: bool, batch: Batch) -> tuple[pa.RecordBatch, Counts, list[Ints]]:
    return *scorer(batch), [batch.position] if wanted else []


def _rows_of(frame: Any, positions: Sequence[Ints]) -> object:
    return frame.iloc[:, :0].take(np.concatenate(positions))


def _placed(length: int, index: Ints | None, sound: Mask, values: NDArray[Any], known: Mask) -> pa.Array:
    """A column of the batch, from values for the rows at `index`, or for all."""
    present = known & sound
    if index is not None:
        spread = np.zeros(length, values.dtype), np.zeros(length, bool)
        spread[0][index], spread[1][index] = values, present
        values, present = spread
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), length, buffers)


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
