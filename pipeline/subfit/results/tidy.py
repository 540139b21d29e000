"""A result's tables as DataFrames."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from subfit.analysis.contrasts import (
    CutPoint,
    OddsRatio,
    RateRatio,
    cut_points,
    odds_ratios,
    rate_ratios,
    term_tests,
)
from subfit.document import Coefficient, Document
from subfit.document.base import Record
from subfit.document.diagnostics import CalibrationBin, RowInfluence, SlopeTest, TermTest
from subfit.document.effects import Effect, Margin
from subfit.document.mixture import Candidate
from subfit_io.errors import JobError

ROWS: dict[str, type[Record]] = {
    "coefficients": Coefficient,
    "odds_ratios": OddsRatio,
    "rate_ratios": RateRatio,
    "cut_points": CutPoint,
    "term_tests": TermTest,
    "margins": Margin,
    "effects": Effect,
    "equal_slopes": SlopeTest,
    "influence": RowInfluence,
    "calibration": CalibrationBin,
    "proportions": Coefficient,
    "selection": Candidate,
}
DERIVED: dict[str, Callable[[Document], Sequence[Record]]] = {
    "odds_ratios": odds_ratios,
    "rate_ratios": rate_ratios,
    "cut_points": cut_points,
    "term_tests": term_tests,
    "proportions": lambda document: (
        document.proportions or [c for c in document.coefficients if c.kind == "proportion"]
    ),
    "selection": lambda document: document.mixture.selection if document.mixture else [],
}
TYPES = {
    **dict.fromkeys(["category", "level", "base", "file", "widest"], "object"),
    **dict.fromkeys(["term", "kind", "status", "column", "contrast", "step", "at", "cut"], "str"),
    **dict.fromkeys(["df", "untested", "position", "row", "request", "components", "parameters"], "int64"),
    "component": "Int64",
    **dict.fromkeys(["shared", "chosen"], "bool"),
}
"""Of the columns that are not floats."""


def tidy(document: Document, table: str) -> pd.DataFrame:
    return table_frame(table, table_rows(document, table), mixture=bool(document.mixture))


def table_frame(table: str, records: Sequence[Record], *, mixture: bool) -> pd.DataFrame:
    names = sorted(ROWS[table].model_fields, key=lambda name: table != "influence" and name != "term")
    if not mixture:
        names = [name for name in names if name != "component" or not table.endswith("ratios")]
    rows = [row.model_dump() for row in records]
    if table != "margins":
        return frame_of(rows, names)
    frame = frame_of(rows, [name for name in names if name not in ("at", "by")])
    return with_columns(frame, [row["at"] for row in rows], [row["by"] for row in rows])


def frame_of(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> pd.DataFrame:
    # Built as objects, or the null category of a shared slope would turn the label 1 into 1.0.
    frame = pd.DataFrame([*rows], columns=[*names], dtype=object)
    return frame.astype({name: TYPES.get(name, "float64") for name in names})


def with_columns(
    frame: pd.DataFrame, at: Sequence[Mapping[str, Any]], by: Sequence[Mapping[str, Any]]
) -> pd.DataFrame:
    """Each row's values of data columns come first. A name that the table has gets at_ or by_ before it."""
    columns: dict[str, dict[int, Any]] = {}
    for key, rows in (("at", at), ("by", by)):
        for name in dict.fromkeys(name for row in rows for name in row):
            heading = name
            while heading in frame.columns:
                heading = f"{key}_{heading}"
            columns.setdefault(heading, {}).update(
                (n, row[name]) for n, row in enumerate(rows) if name in row
            )
    given = {name: [values.get(n) for n in range(len(frame))] for name, values in columns.items()}
    return pd.concat([pd.DataFrame(given, index=frame.index), frame], axis=1)


def table_rows(document: Document, table: str) -> Sequence[Record]:
    if table not in ROWS:
        raise JobError(f"A result has no table {table!r}. Choose one of {', '.join(ROWS)}.")
    if table in ("proportions", "selection") and not document.mixture:
        raise JobError(f"Only a mixture has the table {table!r}.")
    if table in DERIVED:
        return DERIVED[table](document)
    if (field := getattr(document, table)) is None:
        advice = "Add it to the job's inference.extras, and fit again"
        if table == "margins":
            advice = "List them in the job's inference.margins, and fit again"
        other = f", or call result.{table}()" if table in ("margins", "effects") else ""
        raise JobError(f"This result has no {table}. {advice}{other}.")
    rows: Sequence[Record] = field.terms if table == "equal_slopes" else field
    return rows
