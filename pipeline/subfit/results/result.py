"""The answer to a job. Its methods import what they need, so that a bad job is refused before Dask loads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from subfit.document import Document
from subfit.execution.progress import Progress, silent
from subfit.job.schema import Job
from subfit.results.labelled import Labelled
from subfit.results.saving import Saved
from subfit.text import Shown

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from subfit.analysis.evaluate import Evaluation
    from subfit.analysis.hypotheses import HypothesisTest
    from subfit.analysis.predict import Counts


@dataclass(frozen=True, repr=False)
class Result(Saved, Labelled):
    """A fitted model. `document` has each field of the result's JSON as an attribute."""

    document: Document
    _table: object = field(default=None, compare=False)
    """The rows of the fit, if they were given in memory."""

    def summary(self) -> str:
        """The equation, the coefficient table, the row counts and any warnings, as text."""
        from subfit.results.display import summary_text

        return Shown(summary_text(self.document))

    def tidy(self, table: str = "coefficients") -> "pd.DataFrame":
        """A table as a DataFrame, with its fields as columns.

        `coefficients`, `odds_ratios`, `rate_ratios`, `cut_points` and `term_tests` need only the fit. The job
        must have asked for `margins`, `effects`, `equal_slopes`, `influence` or `calibration`.
        """
        from subfit.results.tidy import tidy

        return tidy(self.document, table)

    def predict(
        self,
        data: object,
        *,
        output: str | os.PathLike[str] | None = None,
        interval: bool = False,
        filter: str | None = None,
        keep: Sequence[str] = (),
        unseen: Literal["error", "null"] = "error",
        absent_chunks: Literal["error", "fill"] | None = None,
        csv: Mapping[str, Any] | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: Progress = silent,
    ) -> "pa.Table | Counts":
        """One row of predictions for each row of `data`, in order. A row that cannot be scored gets nulls.

        Parameters
        ----------
        data : anything that `subfit.fit` takes, or a dict of columns. The job's filter is not applied.
        output : a Parquet or CSV path or URL to stream to; the counts of rows and of nulls are then returned.
            Without it the answer is an Arrow table, with the counts in its schema's metadata.
            For a pandas frame, its `to_pandas()` has the frame's index.
        interval : whether to add each prediction's confidence limits, `<column>_low` and `<column>_high`.
        filter : which rows to predict, as in `data.filter`.
        keep : columns of the data to copy beside the predictions.
        unseen : whether a factor level that the fit never saw is an error, or gives nulls.
        absent_chunks : as `data.absent_chunks`, whose value in the fit is the default.
        csv : keys of `data.csv`, each in place of the fit's.
        scheduler, workers : as in a job's `compute` section. The fit's own are not used.
        progress : called with (stage, done, total) as the rows go by.
        """
        from subfit.analysis.opening import Reading
        from subfit.analysis.predict import predict

        reading = Reading(data, filter, absent_chunks, scheduler, workers, progress, csv)
        output = None if output is None else os.fspath(output)
        return predict(self.document, reading, output=output, interval=interval, keep=keep, unseen=unseen)

    def margins(
        self,
        data: object = None,
        *,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] = (),
        filter: str | None = None,
        csv: Mapping[str, Any] | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: Progress = silent,
    ) -> "pd.DataFrame":
        """Average predictions, with the `at` columns set to each of their values, within each group of `by`.

        With no `data` the rows are those of the fit. The other keywords are as for `predict`.
        """
        from subfit.analysis.opening import Reading
        from subfit.results.averages import margins

        return margins(
            self.document, Reading(data, filter, None, scheduler, workers, progress, csv), self._table, at, by
        )

    def effects(
        self,
        data: object = None,
        *,
        variables: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] = (),
        filter: str | None = None,
        csv: Mapping[str, Any] | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: Progress = silent,
    ) -> "pd.DataFrame":
        """Average marginal effects of these data columns, or of all. Other keywords are as for `margins`."""
        from subfit.analysis.opening import Reading
        from subfit.results.averages import effects

        reading = Reading(data, filter, None, scheduler, workers, progress, csv)
        return effects(self.document, reading, self._table, variables, at, by)

    def evaluate(
        self,
        data: object,
        *,
        filter: str | None = None,
        unseen: Literal["error", "null"] = "error",
        csv: Mapping[str, Any] | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        progress: Progress = silent,
    ) -> "Evaluation":
        """How well the fit predicts these rows, which should be held out. Keywords are as for `predict`."""
        from subfit.analysis.evaluate import evaluate
        from subfit.analysis.opening import Reading

        return evaluate(
            self.document, Reading(data, filter, None, scheduler, workers, progress, csv), unseen=unseen
        )

    def test(self, hypotheses: str | Sequence[str]) -> "HypothesisTest":
        """A Wald test of one or more linear hypotheses, such as "a + a:b = 0", with each one's estimate."""
        from subfit.analysis.hypotheses import test

        return test(self.document, hypotheses)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page to a path or URL."""
        from subfit.results.report import render

        self._write(path, render(self.document))

    def __repr__(self) -> str:
        document = self.document
        return (
            f"<subfit.Result: {document.job.model.family}, {len(document.coefficients)} coefficients, "
            f"{document.rows.used:,} rows, {document.method_used}>"
        )

    def _repr_html_(self) -> str:
        from subfit.results.display import summary_html

        return summary_html(self.document)

    @property
    def _job(self) -> Job:
        return self.document.job
