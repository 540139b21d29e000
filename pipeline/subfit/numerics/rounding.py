"""How far each column may lie from the numbers that it stands for, judged from how they are written.

The rounding of a value x that is not zero is  relative |x| + absolute.  For p columns these two come as the
rows of a (2, p) array.
"""

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit_io.source import Batch

WHOLE, DOUBLE, SINGLE = 1e-14, 1e-12, 1e-7
"""Relative: of whole numbers, which only our arithmetic rounds; of doubles, which may have been computed;
and of singles."""
SINGLE_DIGITS, DOUBLE_DIGITS = 6, 12
"""The significant digits up to which a number of each kind shows that it was once a decimal."""
FINE_STEPS, FEW_VALUES = 1000, 10
"""Decimals are taken to be rounded only if the middle half of their distinct values, of which there are so
many, spans this many steps of the last digit. Coarser steps may be all that the column has to say."""
FEW_ROWS = 1000


def column_precision(design: Design, rows: Rows) -> Floats:
    """From the design's own values."""
    precision = np.outer([WHOLE, 0], np.ones(len(design.columns)))
    precision[:, design.dense] = np.transpose([_written(values) for values in rows.dense])
    return precision


def inherited_precision(design: Design, rows: Rows, batch: Batch) -> Floats:
    """From the data's columns, through functions and products, to first order. `rows` are the batch's."""
    cells, error = design.variables.cells(batch, complete=True), np.zeros_like(rows.dense)
    for name in design.variables.formula.numeric_columns:
        relative, absolute = _written(values := cells.numbers(name))
        if relative > DOUBLE or absolute:
            rates = np.nan_to_num(design.rates(batch, name), posinf=0, neginf=0)
            error += np.abs(rates) * (relative * np.abs(values) + absolute)
    precision = np.zeros((2, len(design.columns)))
    for column, errors, sizes in zip(design.dense, error, np.abs(rows.dense), strict=True):
        if (some := (errors > 0) & (sizes > 0)).any():
            least = errors[some].min()
            precision[:, column] = np.median((errors[some] - least) / sizes[some]), least
    return precision


def _written(values: Floats) -> tuple[float, float]:
    """One column's relative and absolute rounding."""
    values = values[:: max(1, len(values) // FEW_ROWS)]
    if (values == values.round()).all():
        return WHOLE, 0.0
    values = np.unique(values[np.abs(values) > 1e-200])
    with np.errstate(over="ignore"):
        beside_single = np.abs(values.astype(np.float32) - values)
    single = (beside_single <= DOUBLE * np.abs(values)).all()
    relative, most, within = (SINGLE, SINGLE_DIGITS, SINGLE) if single else (DOUBLE, DOUBLE_DIGITS, WHOLE)
    first = np.floor(np.log10(np.abs(values)))
    if (digits := _digits(values / 10**first, most, within)) is None:
        return relative, 0.0
    last = first + 1 - digits  # the place of each value's last digit
    if digits.max() > SINGLE_DIGITS + 1 and (beside_single <= 10**last / 2).all():
        relative = SINGLE  # any shorter decimal is some single's, printed
    fixed = np.mean(last == last.min()) >= np.mean(digits == digits.max())
    share, step = (0.0, 10 ** last.min()) if fixed else (10.0 ** (1 - digits.max()), 0.0)
    spread = values[3 * len(values) // 4] - values[len(values) // 4]
    if len(values) < FEW_VALUES or spread < FINE_STEPS * (share * np.median(np.abs(values)) + step):
        return relative, 0.0
    return relative + share / 2, step / 2


def _digits(mantissas: Floats, most: int, within: float) -> Floats | None:
    """The significant digits of each; or None if some have more than `most`."""

    def longer(digits: int) -> Floats:
        shifted = mantissas * 10.0 ** (digits - 1)
        return np.asarray(np.abs(shifted - shifted.round()) > within * np.abs(shifted), float)

    if not len(mantissas) or longer(most).any():
        return None
    return sum(map(longer, range(1, most)), np.ones(len(mantissas)))
