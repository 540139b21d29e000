"""The rows that a sample must hold if the data are separated.

One row with an open limit leaves a whole average open, so no kind of row may be missed. Where only factors'
levels are at fault, the directions of recession move all rows alike under any scenario, but for the rows of a
few unusual levels.
"""

from collections.abc import Mapping

import numpy as np

from subfit.arrays import Label, Mask
from subfit.design.encoding.cells import label_numbers
from subfit.numerics.linear import product
from subfit.numerics.model import Model
from subfit_io.source import Batch

DIGITS = 9
"""Levels that agree in this many digits of a direction move alike."""

Unusual = Mapping[str, Mapping[Label, int]]
"""For each factor, its unusual labels, with their numbers."""


def unusual_levels(model: Model) -> Unusual | None:
    """None if a number or an interaction is at fault, and then no sample will do."""
    design, found = model.matrix.design, dict[str, dict[Label, int]]()
    if not model.flat.size:
        return found
    directions = model.coefficients(model.flat).swapaxes(1, 2).reshape(-1, model.matrix.width)
    if model.matrix.change is not None:
        directions = product(directions, model.matrix.change)
    directions = directions[directions.any(axis=1)]
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    start = 1
    for run in design.runs:
        columns, start = slice(start, start + run.width), start + run.width
        if not directions[:, columns].any():
            continue
        if not (run.factor and run.parts[0].plain):
            return None
        moves = np.pad(directions[:, columns], ((0, 0), (int(run.reduced[0]), 0)))
        kinds = np.unique(moves.T.round(DIGITS) + 0.0, axis=0, return_inverse=True)[1].ravel()
        usual = kinds[np.bincount(kinds)[kinds].argmax()]
        labels = design.labels[run.factor].items()
        found.setdefault(run.factor, {}).update((label, n) for label, n in labels if kinds[n] != usual)
    return found


def unusual_rows(unusual: Unusual, batch: Batch) -> Mask:
    found = np.zeros(batch.length, bool)
    for name, numbers in unusual.items():
        codes, labels = batch.labels(name)
        found |= np.append(label_numbers(labels, numbers) >= 0, False)[codes]
    return found
