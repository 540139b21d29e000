"""The values that a predictor's column may be set to, from those that a user typed."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import date
from itertools import islice
from typing import Any

import numpy as np

from subfit.analysis.averaging.population import gathered
from subfit.arrays import Label, Mask
from subfit.design.encoding.cells import Cells
from subfit.design.encoding.coding import Run
from subfit.design.encoding.design import Design
from subfit.design.labels import match_label
from subfit.limits import MAX_GRID_POINTS
from subfit_io.errors import JobError
from subfit_io.expressions.evaluate import evaluate
from subfit_io.expressions.times import read_time
from subfit_io.names import listing
from subfit_io.source import Kind

OTHER = "(any other)"
"""Stands for the text that none of a formula's conditions names."""


def levels_of(design: Design, kind: Kind, name: str) -> Sequence[Label]:
    """The values of a column that changes in steps, the base first; otherwise none."""
    if name in design.factor_levels:
        return tuple(design.labels[name])
    if kind != "text":
        return (False, True) if kind == "boolean" else ()
    named = design.variables.formula.compared_labels(name)
    return (OTHER, *sorted(named)) if named else ()


def listed(name: str, values: Any) -> list[Any]:
    """From a scalar or any sequence. It stops just past the limit."""
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    if not several or getattr(values, "ndim", 1) == 0:
        return [values]
    if isinstance(values, Sized) and not len(values):
        raise JobError(f"`at` gives {name!r} no value. Give one or more, or leave the column out.")
    return list(islice(values, MAX_GRID_POINTS + 1))


def matched(design: Design, kind: Kind, name: str, typed: Sequence[Any]) -> list[Label]:
    """The distinct values, in the column's own kind. A job file gives every one as text."""
    values = list(dict.fromkeys(_matched(design, kind, name, _plain(each)) for each in typed))
    for run in design.runs:
        for number, part in enumerate(run.parts):
            if part.columns == (name,) and not (known := _known(design, run, number, values)).all():
                raise JobError(
                    f"`at` sets {name!r} to {values[known.argmin()]!r}, where {part.name} has no value that "
                    "the model knows. Choose values within the range of the fitted rows."
                )
    return values


def _plain(typed: Any) -> Any:
    if isinstance(typed, np.datetime64):
        return str(typed)
    if isinstance(typed, np.generic | np.ndarray) and typed.ndim == 0:
        return typed.item()
    return typed.as_py() if hasattr(typed, "as_py") else typed


def _matched(design: Design, kind: Kind, name: str, typed: Any) -> Label:
    """Dates and times become ISO text."""
    if name in design.factor_levels or kind == "boolean":
        levels = levels_of(design, kind, name)
        if (found := match_label(typed if isinstance(typed, Label) else str(typed), levels)) is not None:
            return found
        problem = f"which is not one of its levels: {listing(levels)}"
    elif name in design.variables.formula.times:
        if isinstance(typed, str | date) and read_time(str(typed)):
            return str(typed)
        problem = "but it holds dates or times. Give ones such as 2024-01-31"
    elif kind == "text":
        if isinstance(typed, Label):
            return str(typed)
        problem = "but it holds text"
    else:
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(typed)):
                whole = isinstance(typed, int) or (isinstance(typed, str) and typed.lstrip("+-").isdecimal())
                return int(typed) if whole and abs(number) < 2**63 else number
        problem = "but it holds numbers. Give finite ones"
    raise JobError(f"`at` sets {name!r} to {typed!r}, {problem}.")


def _known(design: Design, run: Run, number: int, values: Sequence[Label]) -> Mask:
    """Whether a part of one column is finite, or one of its levels, at each value."""
    part = run.parts[number]
    cells = Cells(gathered({}, len(values)), [part], overrides={part.columns[0]: np.array(values)})
    if part.factor:
        return design.level_numbers(cells, part.key, None) >= 0
    with np.errstate(all="ignore"):
        columns = evaluate(part.expression, cells)[None]
        if part.basis:
            inner, columns = columns[0], np.empty((part.basis.width, len(values)))
            part.basis.fill(columns, inner, run.constants[number])
    return np.asarray(np.isfinite(columns).all(axis=0))
