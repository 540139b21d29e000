"""The answer to a job that has `models` or `by`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from subfit.execution.progress import Progress, silent
from subfit.job.schema import Job
from subfit.results.saving import Saved
from subfit.results.several import FitSet
from subfit.text import Shown

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from subfit.analysis.predict import Counts


class Results(FitSet, Saved):
    """Several fits: a mapping to each `Result` from its model's name, its group's label, or the pair."""

    def summary(self) -> str:
        """A line for each fit, the coefficients of a few side by side, and any failures and warnings."""
        from subfit.results.overview import overview_text

        return Shown(overview_text(self))

    def tidy(self, table: str = "coefficients") -> "pd.DataFrame":
        """The fits' tables one under another, after columns that name the model and the group."""
        from subfit.results.overview import stacked

        return stacked(self, table)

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
        """As `Result.predict`, in one read. Each row is predicted by the fit of its own group.

        Each model's columns start with its name, as in `small_p_1`. `unseen` also applies to groups.
        """
        from subfit.analysis.opening import Reading
        from subfit.analysis.predict_set import predict_set

        reading = Reading(data, filter, absent_chunks, scheduler, workers, progress, csv)
        output = None if output is None else os.fspath(output)
        return predict_set(self.document, reading, output=output, interval=interval, keep=keep, unseen=unseen)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, which sets the fits side by side, to a path or URL."""
        from subfit.results.report.several import render_set

        self._write(path, render_set(self))

    def __repr__(self) -> str:
        by = f" by {self.document.by}" * bool(self.document.by)
        failed = f", and {len(self.failed):,} that failed" * bool(self.failed)
        return f"<subfit.Results: {len(self):,} fit{'s' * (len(self) > 1)}{by}{failed}>"

    def _repr_html_(self) -> str:
        from subfit.results.overview import overview_html

        return overview_html(self)

    @property
    def _job(self) -> Job:
        return next(iter(self.values())).document.job
