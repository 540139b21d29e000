"""The answer to a job that has `models` or `by`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from subfit.arrays import Label
from subfit.design.labels import match_label
from subfit.document.sets import SetDocument, SetMember
from subfit.execution.progress import Progress, silent
from subfit.job.schema import Job
from subfit.results.result import Result
from subfit.results.saving import Saved
from subfit.text import Shown
from subfit_io.names import listing

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from subfit.analysis.predict import Counts


@dataclass(frozen=True, repr=False, eq=False)
class Results(Saved, Mapping[Any, Result]):
    """Several fits: a mapping to each `Result` from its model's name, its group's label, or the pair."""

    document: SetDocument
    _table: object = field(default=None)
    """The rows of the fits, if they were given in memory."""

    @property
    def failed(self) -> dict[Any, str]:
        """The reason for each model or group that could not be fitted. They are not in the mapping."""
        return {key_of(each): each.error for each in self.document.fits if each.error is not None}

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

    def __getitem__(self, key: object) -> Result:
        if key in self._results:
            return self._results[key]
        every = {name_of(key_of(each)): key_of(each) for each in self.document.fits}
        # A date is found by its text, and a label by how it is typed on the command line.
        found = every.get(name_of(key)) if isinstance(key, tuple) else every.get(str(key))
        if found is None and isinstance(key, Label):
            found = match_label(key, [each for each in every.values() if isinstance(each, Label)])
        if found in self._results:
            return self._results[found]
        if found is not None:
            raise KeyError(Shown(f"{name_of(key)} could not be fitted: {self.failed[found]}"))
        raise KeyError(Shown(f"There is no fit {key!r}. Choose one of {listing(map(name_of, self))}."))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        by = f" by {self.document.by}" * bool(self.document.by)
        failed = f", and {len(self.failed):,} that failed" * bool(self.failed)
        return f"<subfit.Results: {len(self):,} fits{by}{failed}>"

    @cached_property
    def _results(self) -> dict[Any, Result]:
        return {key_of(each): Result(each.result, self._table) for each in self.document.fits if each.result}

    @property
    def _job(self) -> Job:
        return next(iter(self.values())).document.job


def key_of(member: SetMember) -> Any:
    model, group = member.model, member.group
    return group if model is None else model if group is None else (model, group)


def name_of(key: object) -> str:
    """A fit's key as text."""
    return "/".join(map(str, key)) if isinstance(key, tuple) else str(key)
