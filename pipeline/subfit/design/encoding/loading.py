"""A batch's fitted rows, by way of the kernels: those with no missing value and a positive weight."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats
from subfit.design.encoding.cells import Cells, label_numbers
from subfit.design.encoding.coding import Run
from subfit.design.encoding.columns import Columns, Swept
from subfit.design.encoding.design import Design
from subfit.design.encoding.refusals import refuse
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit_io.columns import buffer
from subfit_io.source import Batch

EVERY_ROW = np.ones(1)


def encode(design: Design, batch: Batch, rates: Floats = EVERY_ROW, stream: int = 0) -> tuple[Rows, Tally]:
    """With `rates`, one for each class or one for all, each row is kept with that probability."""
    columns = columns_in(design, batch)
    swept = columns.draw(rates, stream)
    return swept.rows(design.variables.family.categorical), tally_of(design, batch, columns, swept)


def columns_in(design: Design, batch: Batch, *, observed: bool = True) -> Columns:
    """Where the kernels find the design. Only terms with arithmetic are computed here.

    Unless `observed`, only the predictors are read: the response is 0 and the weight 1.
    """
    if batch.within and observed:
        # A model's groups differ only in what they lack, so their rows are gathered once for them all.
        (whole, start), key = batch.within, (id(design.variables), design.classes)
        return whole.of_kept(key, lambda: columns_in(design.with_all_levels, whole)).part(start, batch.length)
    variables, response, shape = design.variables, design.variables.formula.response_column, design.shape
    wanted = variables.columns if observed else variables.formula.columns
    parts = variables.labelled if observed else variables.formula.factors
    columns, cells = Columns(shape, batch.position), Cells(batch, list(parts.values()), drop=False)
    labels = {name: cells.labels(name) for name in parts}
    numbers = {name: label_numbers(found, design.labels[name]) for name, (_, found) in labels.items()}

    def look_up(row: int, name: str, values: NDArray[Any]) -> None:
        """Each label becomes its value. A null is missing, and an unknown label is refused as infinite."""
        lookup = np.where(numbers[name] < 0, np.inf, values)
        tallied = name if parts[name].plain else None  # an expression is missing only where its columns are
        columns.read(row, buffer(labels[name][0]), tallied, [np.nan, *lookup.tolist(), np.inf])

    computed = []
    for run, row in design.tile_rows.items():
        if run.source:
            columns.read(row, batch.buffer(run.source), run.source)
        elif run.factor:
            place = numbers[run.factor] - run.reduced[0]
            tables = [place + 1] if run.coded else place == np.arange(run.width)[:, None]
            for k, values in enumerate(tables):
                look_up(row + k, run.factor, values)
        else:
            computed.append(run)
    for run, values in _computed(design, computed, batch) if computed else ():
        columns.add(design.tile_rows[run], values)
    trials = None
    if observed and variables.family.categorical:
        look_up(shape.response, response, numbers[response])
    elif observed:
        values, trials = variables.responses(Cells(batch, variables.observed, drop=False))
        columns.add(shape.response, values)
    if trials is not None:
        columns.add(shape.response - 1, trials)
        weight = 1.0 if variables.weights is None else batch.numbers(variables.weights)
        columns.add(shape.weight, weight * ((trials != 0) | (values != 0)))  # 0 of 0 says nothing
    elif observed and variables.weights is not None:
        columns.read(shape.weight, batch.buffer(variables.weights), variables.weights)
    for name in [name for name in wanted if name not in columns.names]:
        if name in labels:
            look_up(shape.spare, name, numbers[name])
        elif name in variables.numeric_columns:
            columns.read(shape.spare, batch.buffer(name), name)
        elif (gaps := batch.missing(name)) is not None:
            columns.read(shape.spare, buffer(np.where(gaps, np.float32("nan"), np.float32(0))), name)
    return columns


def tally_of(design: Design, batch: Batch, columns: Columns, swept: Swept) -> Tally:
    """What became of the batch's rows; or the error, if a kernel met a value that cannot be fitted."""
    if swept.refused:
        refuse(design, batch)
    return swept.tallied(columns.names, batch.length)


def _computed(design: Design, runs: Sequence[Run], batch: Batch) -> Iterator[tuple[Run, Floats]]:
    """Each run on every row of the batch. It is NaN where a level is unknown."""
    parts = [part for run in runs for part in run.parts]
    cells, factors = Cells(batch, parts, drop=False), {part.key for part in parts if part.factor}
    levels = {name: design.level_numbers(cells, name, None) for name in factors}
    for run in runs:
        values = np.empty((1 if run.coded else run.width, cells.length))
        if run.coded:
            values[0] = run.codes(levels)
        else:
            run.fill(values, cells, levels)
        for part in run.parts:
            if part.factor:
                values[:, np.flatnonzero(levels[part.key] < 0)] = np.nan
        yield run, values
