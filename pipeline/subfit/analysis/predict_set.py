"""Predictions from a set of fits: each row by its own group's fit, and the models side by side."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subfit.analysis.grouping import alike_numbers, group_labels, group_numbers, require_groupable
from subfit.analysis.opening import Reading
from subfit.analysis.predict import (
    Counts,
    Scoring,
    kept_fields,
    read_columns,
    scorer_of,
    stream_predictions,
    with_distinct_names,
)
from subfit.analysis.predictor import Unseen
from subfit.arrays import Label, Mask
from subfit.document import Document
from subfit.document.sets import SetDocument
from subfit_io.errors import DataError
from subfit_io.names import listing
from subfit_io.source import CUT_ROWS, Batch


def predict_set(
    document: SetDocument,
    reading: Reading,
    *,
    output: str | None,
    interval: bool,
    keep: Sequence[str],
    unseen: Unseen,
) -> "pa.Table | Counts":
    """See `Results.predict`."""
    models: dict[str | None, dict[Label | None, Document]] = {}
    for member in document.fits:
        if member.result:
            models.setdefault(member.model, {})[member.group] = member.result
    by, labels = document.by, [*dict.fromkeys(each.group for each in document.fits if each.group is not None)]
    samples = [next(iter(fits.values())) for fits in models.values()]
    used = [name for sample in samples for name in read_columns(sample)]
    with reading.open(samples, used, {by: labels} if by else {}) as source:
        if by:
            if by not in source.types:
                raise DataError(
                    f"The data have no column {by!r}, which chooses each row's fit. Add it, or predict "
                    "from the fit of one group."
                )
            require_groupable(source, by)
        scorers = {}
        for name, fits in models.items():
            own = {label: scorer_of(fit, source, interval, unseen) for label, fit in fits.items()}
            classes = [f"p_{label}" for label in _all_classes(fits.values())]
            scorers[name] = (
                _ByGroup(by, [own.get(label) for label in labels], labels, unseen, classes)
                if by
                else own[None]
            )
        kept = kept_fields(source, keep)
        return stream_predictions(
            with_distinct_names(_SideBySide(scorers, kept), kept), samples[0], source, reading, output
        )


def _all_classes(fits: Iterable[Document]) -> list[Label]:
    """In an order that agrees with that of every group."""
    order = TopologicalSorter[Label]()
    for fit in fits:
        for lower, higher in pairwise(fit.design.classes):
            order.add(higher, lower)
    return list(order.static_order())


@dataclass(frozen=True)
class _SideBySide:
    scorers: Mapping[str | None, Scoring]
    kept: tuple[pa.Field, ...]

    @property
    def columns(self) -> list[str]:
        read = [name for scorer in self.scorers.values() for name in scorer.columns]
        return list(dict.fromkeys([*read, *(field.name for field in self.kept)]))

    @property
    def batch_rows(self) -> int:
        return min(scorer.batch_rows for scorer in self.scorers.values())

    @cached_property
    def schema(self) -> pa.Schema:
        own = [
            field if name is None else field.with_name(f"{name}_{field.name}")
            for name, scorer in self.scorers.items()
            for field in scorer.schema
        ]
        return pa.schema([*self.kept, *own])

    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, Counts]:
        """Each count is that of the model which has most."""
        tables, counts = zip(*(scorer(batch) for scorer in self.scorers.values()), strict=True)
        arrays = [
            *(batch.arrow(field.name) for field in self.kept),
            *(each for table in tables for each in table.columns),
        ]
        most = map(max, zip(*(vars(each).values() for each in counts), strict=True))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema), Counts(*most)


@dataclass(frozen=True)
class _ByGroup:
    by: str
    scorers: Sequence[Scoring | None]
    """None for a group that could not be fitted. Its rows get nulls."""
    labels: Sequence[Label]
    unseen: Unseen
    classes: Sequence[str]
    """The columns of the probabilities."""

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*next(filter(None, self.scorers)).columns, self.by]))

    @property
    def batch_rows(self) -> int:
        """Enough for each group's rows to be worth a call."""
        alone = next(filter(None, self.scorers)).batch_rows
        return max(alone, min(4 * alone, CUT_ROWS))

    @cached_property
    def schema(self) -> pa.Schema:
        """Groups may differ in their classes, and in their number of components."""
        schemas = sorted((each.schema for each in self.scorers if each), key=len, reverse=True)
        fields = {each.name: each for each in pa.unify_schemas(schemas, promote_options="permissive")}
        bounds = [f"{name}_{end}" for name in self.classes for end in ("low", "high")]
        names = [*self.classes, *["predicted"] * bool(self.classes), *bounds, *fields]
        return pa.schema(fields[name] for name in dict.fromkeys(names) if name in fields)

    def __call__(self, batch: Batch) -> tuple[pa.RecordBatch, Counts]:
        number = group_numbers(batch, self.by, self._numbers, alike_numbers)
        if self.unseen == "error" and number.min(initial=0) < 0:
            self._require_known(batch, number < 0)
        tables, counts, place = [], Counter[str](), np.full(batch.scanned, -1)
        parts = batch.split(number, len(self.scorers))
        for label, scorer, part in zip(self.labels, self.scorers, parts, strict=True):
            if scorer and part.length:
                try:
                    table, counted = scorer(part)
                except DataError as error:
                    raise DataError(f"In the fit where {self.by} is {label!r}: {error}", error.key) from None
                place[part.kept] = np.arange(counts["rows"], counts["rows"] + part.length)
                tables.append(table if table.schema == self.schema else self._widened(table))
                counts.update(vars(counted))
        counts["incomplete"] += batch.length - counts["rows"]
        place = place if batch.kept is None else place[batch.kept]
        joined = pa.Table.from_batches(tables, self.schema).take(pa.array(place, mask=place < 0))
        arrays = [column.combine_chunks() for column in joined.columns]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema), Counts(
            **{**counts, "rows": batch.length}
        )

    @cached_property
    def _numbers(self) -> dict[Label, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def _widened(self, table: pa.RecordBatch) -> pa.RecordBatch:
        """A class that the group never has gets a probability of 0, with no interval."""
        own, arrays = table.schema.names, []
        for field in self.schema:
            if field.name in own:
                arrays.append(table[field.name].cast(field.type))
            elif field.name in self.classes:
                arrays.append(pc.if_else(table[0].is_valid(), 0.0, None))
            else:
                arrays.append(pa.nulls(len(table), field.type))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _require_known(self, batch: Batch, unknown: Mask) -> None:
        codes, found = group_labels(batch, self.by)
        for row in np.flatnonzero(unknown & (codes >= 0))[:1].tolist():
            raise DataError(
                f"Column {self.by!r} is {found[codes[row]]!r} at {batch.where(row)}, which is not one of "
                f"the groups ({listing(self.labels)}). Leave such rows out, or set unseen to null to give "
                "them no prediction."
            )
