"""Opening data on behalf of a result."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from subfit.analysis.retyping import mismatch, readable, retyped
from subfit.arrays import Label
from subfit.document import Document
from subfit.execution.opening import get_on, open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import Progress, silent
from subfit.job.validation import with_csv
from subfit_io.errors import DataError, JobError
from subfit_io.formats import open_source
from subfit_io.source import Kind, Source


@dataclass(frozen=True)
class Reading:
    """Rows to ask a result about, and where to work on them."""

    data: object
    filter: str | None = None
    absent_chunks: str | None = None
    """As in the fit, unless given."""
    scheduler: str | None = None
    workers: int | None = None
    progress: Progress = silent
    csv: Mapping[str, object] | None = None
    """Keys of `data.csv`, each in place of the fit's."""

    def __post_init__(self) -> None:
        if self.absent_chunks not in (None, "error", "fill"):
            raise JobError(f"absent_chunks is {self.absent_chunks!r}. Choose 'error' or 'fill'.")
        if self.workers is not None and self.workers < 1:
            raise JobError(f"workers is {self.workers}. Choose 1 or more.")

    def open(
        self,
        documents: Sequence[Document],
        used: Collection[str] | None = None,
        groups: Mapping[str, Sequence[Label]] | None = None,
    ) -> Source:
        """The `used` columns, by default all of the fits', are read as the kinds that they had.

        So is a column of `groups`, which has these labels.
        """
        job, groups = with_csv(documents[0].job, self.csv) if self.csv else documents[0].job, groups or {}
        kinds = {name: kind for document in documents for name, kind in document.design.kinds.items()}
        kinds |= {name: _kind_of(labels[0]) for name, labels in groups.items()}
        options = job.data.options()
        options["absent_chunks"] = self.absent_chunks or options["absent_chunks"]
        source = open_source(
            self.data,
            self.filter,
            get=partial(get_on, self.scheduler, self.workers),
            named=kinds,
            text=[name for name, kind in kinds.items() if kind == "text"],
            numbers=[name for name, kind in kinds.items() if kind == "number"],
            workers=self.workers,
            progress=self.progress,
            **options,
        )
        wanted = {name: kinds[name] for name in (*(kinds if used is None else used), *groups)}
        return retyped(source, wanted, documents, groups)

    @contextmanager
    def passes(self, source: Source, columns: Sequence[str]) -> Iterator[Passes]:
        with open_scheduler(self.scheduler, self.workers) as scheduler:
            yield Passes(source, columns, scheduler, self.progress)


def _kind_of(label: Label) -> Kind:
    return "text" if isinstance(label, str) else "boolean" if isinstance(label, bool) else "number"


def require_as_fitted(document: Document, source: Source, columns: Sequence[str]) -> None:
    """Fail unless these columns of the fit are there, in types that can be read as their kinds in the fit."""
    source.require(columns)
    for name in columns:
        type_, kind = source.arrow_type(name), document.design.kinds[name]
        if not readable(type_, kind):
            raise DataError(mismatch(name, type_, kind))
