"""Runs a job that has `models` or `by`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dask.system import CPU_COUNT

from subfit.document import Document
from subfit.document.sets import SetDocument, SetMember
from subfit.engine import open_data, read_job
from subfit.execution.driver import drive
from subfit.execution.opening import open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import Progress
from subfit.execution.schedulers import local_threads
from subfit.execution.stopwatch import Stopwatch
from subfit.job.several import Entry, citing
from subfit.sets.census import find_groups
from subfit.sets.fitting import Fitter, Models, Outcomes, replaced
from subfit.sets.splitting import most_threads
from subfit_io.errors import SubfitError
from subfit_io.source import Source


def execute_set(entries: Sequence[Entry], data: object, progress: Progress) -> SetDocument:
    watch, job = Stopwatch(progress), entries[0].job
    with open_data([entry.job for entry in entries], data, watch) as source:
        models, outcomes = _read_models(entries, source)
        _require_one(entries, outcomes, bool(models))
        by, threads = job.model.by, job.compute.workers or CPU_COUNT
        # A thread keeps the memory that it frees, so the scan for groups has few.
        with open_scheduler(job.compute.scheduler, min(threads, 2) if by else threads) as scheduler:
            passes = Passes(source, [*filter(None, {*_columns(models), by})], scheduler, watch)
            groups = drive(passes, find_groups(source, by, len(entries))) if by else None
            with local_threads(min(threads, most_threads(groups)) if groups else threads) as pool:
                passes.scheduler = replace(scheduler, pool=pool)
                fit = Fitter(passes, watch, groups).fit
                outcomes |= _on_common_rows(fit, models, source) if job.data.complete is None else fit(models)
        source.inventory.verify()
    _require_one(entries, outcomes, bool(_with_fits(outcomes)))
    places = {entry.name: place for place, entry in enumerate(entries)}
    return SetDocument(
        by=job.model.by,
        ungrouped=groups.ungrouped if groups else None,
        passes=round(passes.count, 4),
        timings=watch.timings(),
        output=job.output,
        fits=[
            SetMember(model=name, group=label, result=each)
            if isinstance(each, Document)
            else SetMember(model=name, group=label, error=str(each))
            for (name, label), each in sorted(outcomes.items(), key=lambda item: places[item[0][0]])
        ],
    )


def _read_models(entries: Sequence[Entry], source: Source) -> tuple[Models, Outcomes]:
    models: Models = {}
    failures: Outcomes = {}
    for entry in entries:
        try:
            models[entry.name] = read_job(entry.job.model_copy(update={"output": None}), source)
        except SubfitError as error:
            failures[entry.name, None] = error
    return models, failures


def _on_common_rows(fit: Callable[[Models], Outcomes], models: Models, source: Source) -> Outcomes:
    """Those that are complete in the columns of all the models that turn out to have a fit."""
    outcomes = fit(_sharing_rows(models, source))
    if not (fitted := _with_fits(outcomes)) and len(models) > 1:
        outcomes = fit(models)
    viable = {name: model for name, model in models.items() if name in _with_fits(outcomes)}
    gaps = {
        name
        for each in outcomes.values()
        if isinstance(each, Document)
        for name in each.rows.missing_by_column
    }
    if not viable or (fitted and gaps <= {*_columns(viable)}):
        return outcomes
    return replaced(outcomes, fit(_sharing_rows(viable, source)))


def _sharing_rows(models: Models, source: Source) -> Models:
    shared, used = dict(models), _columns(models)
    for name, (job, variables) in models.items():
        if others := [each for each in used if each not in variables.columns]:
            shared[name] = read_job(job.replace("data", complete=others), source)
    return shared


def _columns(models: Models) -> list[str]:
    return list(dict.fromkeys(name for _, variables in models.values() for name in variables.columns))


def _with_fits(outcomes: Outcomes) -> set[str | None]:
    return {name for (name, _), each in outcomes.items() if isinstance(each, Document)}


def _require_one(entries: Sequence[Entry], outcomes: Outcomes, some: bool) -> None:
    """With nothing fitted there is no result, and the first reason is the error."""
    if some:
        return
    (name, label), error = next(iter(outcomes.items()))
    assert isinstance(error, SubfitError)
    if label is not None:
        error.args = (f"No group could be fitted. Where {entries[0].job.model.by} is {label!r}: {error}",)
    with citing(name, next(entry.own for entry in entries if entry.name == name)):
        raise error
