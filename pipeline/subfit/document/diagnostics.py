"""Tests, influential rows and calibration."""

from subfit.arrays import Label
from subfit.document.base import Number, Record


class InfluentialRow(Record):
    """A row, by its number in the data set and in its file, both from 0."""

    position: int
    file: str | None
    row: int
    influence: Number


class LeftOut(Record):
    """The rows that `max_influence` removed."""

    count: int
    rows: list[InfluentialRow]


class WaldTest(Record):
    """A chi-squared test. Its numbers are null when nothing could be tested."""

    statistic: Number = None
    df: int = 0
    p_value: Number = None


class TermTest(WaldTest):
    """Whether all of a term's coefficients are zero, but for `untested` contrasts that have no estimate."""

    term: str
    untested: int


class SlopeTest(WaldTest):
    """Whether one term's slopes are equal, with the widest gap between them and the column that has it."""

    term: str
    shared: bool
    widest: str | None = None
    difference: Number = None
    difference_error: Number = None


class Slope(Record):
    """A category's own slope, in the model that shares none."""

    term: str
    category: Label
    estimate: Number = None
    std_error: Number = None


class EqualSlopes(WaldTest):
    """Whether every slope is the same for all categories: overall, and term by term."""

    terms: list[SlopeTest]
    slopes: list[Slope]


class RowInfluence(InfluentialRow):
    """Leaving the row out moves this coefficient most: by `change`, which is `influence` standard errors."""

    term: str
    category: Label | None = None
    component: int | None = None
    change: Number


class CalibrationBin(Record):
    """Rows of similar predicted probability for a category; for a mixture, all rows at one quantile."""

    category: Label | None = None
    weight: float
    predicted: Number
    observed: Number
