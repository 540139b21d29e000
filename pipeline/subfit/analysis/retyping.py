"""Columns of new rows, read as the kinds that they had in the fit: 1 as True, and 7 as the level "7"."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from subfit.analysis.restore import restore_design
from subfit.arrays import Label
from subfit.design.labels import match_label
from subfit.document import Document
from subfit_io.columns import Values, arrow, kind_of, labels, plain
from subfit_io.errors import DataError
from subfit_io.expressions.dates import is_time
from subfit_io.source import Batch, Block, Kind, Source

TYPES = {"number": pa.float64(), "boolean": pa.bool_(), "text": pa.string(), "other": pa.date32()}
"""A column of the kind "other" that a formula uses has dates or times."""


def mismatch(name: str, type_: pa.DataType, kind: Kind) -> str:
    wanted = "date or time" if kind == "other" else kind
    return (
        f"Column {name!r} has the type {type_} here, but its kind in the fit was {wanted}. "
        f"Convert it to {wanted}, or fit again."
    )


def readable(type_: pa.DataType, kind: Kind) -> bool:
    """Whether some values of the type can stand for the kind."""
    return kind_of(type_) != "other" or (is_time(plain(type_)) and kind in ("text", "other"))


def _converted(type_: pa.DataType, kind: Kind) -> bool:
    """The parts of dates read text for themselves."""
    return readable(type_, kind) and kind_of(type_) not in (kind, "text" if kind == "other" else kind)


@dataclass(frozen=True)
class _Conversion:
    name: str
    type: pa.DataType
    kind: Kind
    levels: Sequence[Label]
    """Those of the fit, if the column is a factor or has the classes."""

    def __call__(self, batch: Batch) -> Values:
        if is_time(plain(self.type)):
            return arrow(batch.values[self.name], pa.string())
        codes, typed = labels(batch.values[self.name])
        used = codes if batch.kept is None else codes[batch.kept]
        meant: list[Label | None] = [None] * len(typed)
        for code in np.unique(used[used >= 0]).tolist():
            meant[code] = self._meaning(typed[code])
            if meant[code] is None:
                where = batch.where(int((used == code).argmax()))
                raise DataError(
                    f"{mismatch(self.name, self.type, self.kind)} It is {typed[code]!r} at {where}."
                )
        return pa.array(meant, TYPES[self.kind]).take(pa.array(codes, mask=codes < 0))

    def _meaning(self, typed: Label) -> Label | None:
        level = match_label(typed, (False, True) if self.kind == "boolean" else self.levels)
        if self.kind == "text":
            return str(typed) if level is None else level
        if self.kind == "number" and (level is not None or isinstance(typed, bool)):
            return float(typed if level is None else level)
        return level


@dataclass(frozen=True, eq=False)
class _Batch(Batch):
    original: Mapping[str, Values] = field(kw_only=True)

    def arrow(self, name: str) -> pa.Array:
        """A column that is only carried along stays as it came."""
        return Batch.arrow(replace(self, values=dict(self.original)), name)


@dataclass(frozen=True, eq=False)
class _Block(Block):
    conversions: Sequence[_Conversion] = ()

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """The filter has seen the values as they came."""
        for batch in super().batches(columns, rows):
            converted = {each.name: each(batch) for each in self.conversions if each.name in columns}
            values = batch.values | converted
            yield _Batch(
                batch.piece,
                batch.start,
                batch.scanned,
                values,
                batch.casts,
                batch.kept,
                original=batch.values,
            )


def retyped(
    source: Source,
    kinds: Mapping[str, Kind],
    documents: Sequence[Document],
    groups: Mapping[str, Sequence[Label]],
) -> Source:
    """The source, with these columns of the fits converted as they are read."""
    types = {name: source.types[name] for name in kinds if name in source.types}
    # Dates and times that name groups are made text where the groups are found.
    names = [
        name
        for name, type_ in types.items()
        if _converted(type_, kinds[name]) and not (name in groups and is_time(plain(type_)))
    ]
    if not names:
        return source
    labelled = dict(groups)
    for design in map(restore_design, documents):
        labelled |= {name: (*labels, *design.absent.get(name, ())) for name, labels in design.labels.items()}
    conversions = [
        _Conversion(name, source.types[name], kinds[name], tuple(labelled.get(name, ()))) for name in names
    ]
    convert = partial(_converting, conversions)
    if blocks := source.delayed:
        return replace(source, delayed=lambda names: [*map(delayed(convert), blocks(names))])
    return replace(source, blocks=[*map(convert, source.blocks)])


def _converting(conversions: Sequence[_Conversion], block: Block) -> Block:
    return _Block(block.pieces, block.filter, block.casts, conversions)
