"""A result's tables as DataFrames."""

from collections.abc import Callable, Sequence

import pandas as pd

from subfit.analysis.contrasts import CutPoint, OddsRatio, cut_points, odds_ratios, term_tests
from subfit.document import Coefficient, Document
from subfit.document.base import Record
from subfit.document.diagnostics import CalibrationBin, RowInfluence, SlopeTest, TermTest
from subfit.document.effects import Effect
from subfit_io.errors import JobError

ROWS: dict[str, type[Record]] = {
    "coefficients": Coefficient,
    "odds_ratios": OddsRatio,
    "cut_points": CutPoint,
    "term_tests": TermTest,
    "effects": Effect,
    "equal_slopes": SlopeTest,
    "influence": RowInfluence,
    "calibration": CalibrationBin,
}
DERIVED: dict[str, Callable[[Document], Sequence[Record]]] = {
    "odds_ratios": odds_ratios,
    "cut_points": cut_points,
    "term_tests": term_tests,
}
TYPES = {
    **dict.fromkeys(["category", "level", "base", "file", "widest"], "object"),
    **dict.fromkeys(["term", "kind", "status", "column", "contrast", "step", "at", "cut"], "str"),
    **dict.fromkeys(["df", "untested", "position", "row"], "int64"),
    "component": "Int64",
    "shared": "bool",
}
"""Of the columns that are not floats."""


def tidy(document: Document, table: str) -> pd.DataFrame:
    if table not in ROWS:
        raise JobError(f"A result has no table {table!r}. Choose one of {', '.join(ROWS)}.")
    names = sorted(ROWS[table].model_fields, key=lambda name: table != "influence" and name != "term")
    # Built as objects, or the null category of a shared slope would turn the label 1 into 1.0.
    frame = pd.DataFrame([row.model_dump() for row in _rows(document, table)], columns=names, dtype=object)
    return frame.astype({name: TYPES.get(name, "float64") for name in names})


def _rows(document: Document, table: str) -> Sequence[Record]:
    if table in DERIVED:
        return DERIVED[table](document)
    if (field := getattr(document, table)) is None:
        raise JobError(f"This result has no {table}. Add it to the job's inference.extras, and fit again.")
    rows: Sequence[Record] = field.terms if table == "equal_slopes" else field
    return rows
