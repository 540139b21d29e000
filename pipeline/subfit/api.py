"""The Python entry points. The command line calls these too."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, cast

from pydantic import ValidationError
from pydantic_core import from_json

from subfit.arrays import Label
from subfit.document import FORMAT_VERSION, Document
from subfit.document.sets import SetDocument
from subfit.estimators import Criterion, Method
from subfit.execution.progress import Progress, silent
from subfit.job.hints import choosing_a_family
from subfit.job.schema import Extra
from subfit.job.several import Entry, citing, is_set, parse_entries
from subfit.job.validation import nest, parse_job
from subfit.results.result import Result
from subfit.results.results import Results
from subfit_io.errors import DataError, JobError, SubfitWarning
from subfit_io.storage.location import redact, resolve
from subfit_io.storage.output import Outputs, check_writable, read_bytes

if TYPE_CHECKING:
    from subfit.engine import Plan

PathLike = str | os.PathLike[str]
JobLike = PathLike | Mapping[str, Any]
P = ParamSpec("P")


def run(
    job: JobLike, *, data: object = None, overrides: Sequence[str] = (), progress: Progress = silent
) -> Result | Results:
    """Fit a job, and write the result if the job has an `output`. With `models` or `by` it gives `Results`.

    Parameters
    ----------
    job : the path of a YAML job file, or the same keys as a dict.
    data : a table in memory or a Dask collection, to fit in place of the job's `data.path`.
    overrides : keys to change, each written as for `--set`: "estimator.seed=3".
    progress : called with (stage, done, total) as the fit goes.
    """
    with _opened(job, overrides, in_memory=data is not None) as entries:
        valid = entries[0].job
        for location in filter(None, (valid.output, valid.estimator.save_sample)):
            check_writable(location)
        with Outputs() as outputs:
            result, messages = _execute(entries, data, progress, outputs)
            if valid.output is not None:
                outputs.write_bytes(valid.output, result.to_json().encode())
    for message in messages:
        warnings.warn(message, SubfitWarning, stacklevel=_callers_level())
    return result


def _execute(
    entries: list[Entry], data: object, progress: Progress, outputs: Outputs
) -> tuple[Result | Results, list[str]]:
    """The answer and its warnings. The engine is slow to import, so a bad job is refused first."""
    if is_set(entries):
        from subfit.results.overview import cautions
        from subfit.sets.running import execute_set

        results = Results(execute_set(entries, data, progress), data)
        return results, [message for _, message in cautions(results)]
    from subfit.engine import execute

    document = execute(entries[0].job, data, progress, outputs)
    return Result(document, data), [notice.message for notice in document.warnings]


def _advising(function: Callable[P, Result | Results]) -> Callable[P, Result | Results]:
    """Answer a call in another library's manner with advice, where Python would raise a bare TypeError."""

    @wraps(function)
    def checked(*arguments: P.args, **keys: P.kwargs) -> Result | Results:
        _check_call(arguments, keys)
        return function(*arguments, **keys)

    return checked


@_advising
def fit(
    data: object,
    formula: str,
    *,
    family: str,
    link: str | None = None,
    trials: str | None = None,
    levels: Sequence[Label] | None = None,
    reference: Label | None = None,
    direction: Literal["higher", "lower"] | None = None,
    factors: Mapping[str, Label | None] | Sequence[str] | None = None,
    shared: str | Sequence[str] | None = None,
    extra_terms: Mapping[Any, str | Sequence[str]] | None = None,
    components: int | Sequence[int] | None = None,
    component_family: str | None = None,
    membership: str | Sequence[str] | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    by: str | None = None,
    filter: str | None = None,
    complete: str | Sequence[str] | None = None,
    max_missing: float = 1.0,
    absent_chunks: Literal["error", "fill"] | None = None,
    csv: Mapping[str, Any] | None = None,
    errors: Literal["model", "robust"] | None = None,
    clusters: str | Sequence[str] | None = None,
    strata: str | None = None,
    level: float = 0.95,
    extras: Extra | Sequence[Extra] | None = None,
    margins: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    method: Method = "corrected",
    seed: int = 0,
    pilot_size: int | None = None,
    sample_size: int | None = None,
    tolerance: float | None = None,
    criterion: Criterion | None = None,
    sampling: Literal["poisson", "replacement"] | None = None,
    uniform_share: float | None = None,
    sketch_rows: int | None = None,
    projection_dim: int | None = None,
    max_influence: float | Literal["off"] | None = None,
    save_sample: PathLike | None = None,
    starts: int | None = None,
    max_passes: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    output: PathLike | None = None,
    progress: Progress = silent,
) -> Result | Results:
    """Fit a model in one call: `fit(frame, "y ~ x + g", family="cumulative", clusters="site")`.

    The keywords are the keys of a job, without their sections. None selects a key's default.

    Parameters
    ----------
    data : a path, URL, glob or list of paths; a pandas, Polars or Arrow table; a dict of columns or a list
        of row dicts; a Dask array or DataFrame.
    formula : the response and the predictors, as in "y ~ np.log(x) + g".
    family : the likelihood, such as binomial, baseline (multinomial), cumulative (ordinal) or mixture.
    link : such as logit or probit, for the families that have a choice.
    trials : a binomial model's column of trials, when the response counts successes.
    levels : the response's classes, in order.
    reference : the class that a baseline model compares the others with.
    direction : whether an ordinal model's positive coefficient favours higher or lower classes.
    factors : columns to treat as factors, each with its base level.
    shared : the terms with one slope for all categories or components: "all", "none" or a list.
    extra_terms : for some categories, terms that only their predictor has.
    components : a mixture's number of components, or a list from which BIC chooses.
    component_family : their distribution: gaussian, poisson or binomial.
    membership : the terms that a mixture's proportions depend on, as in "age + region".
    frequency_weights, sampling_weights : a column of counts, or one of survey weights.
    by : a column, for each of whose values there is one fit. The answer is then `Results`.
    filter : the rows to keep, as in "month <= 6".
    complete : further columns in which a row must have a value.
    max_missing : the largest share of rows that may be dropped for a missing value.
    absent_chunks : what an absent Zarr chunk gives.
    csv : how to read a CSV file: delimiter, decimal, encoding, missing, skip_rows, text and numbers.
    errors : model-based or sandwich standard errors. Clusters, strata and survey weights imply robust.
    clusters, strata : one or two columns of clusters; a survey's column of strata.
    level : the confidence level of the intervals.
    extras, margins : what else to compute from the rows and keep in the result.
    method : corrected subsamples and corrects to the full-data fit; two_step only subsamples.
    seed : fixes every random draw.
    pilot_size, sample_size : expected rows in the pilot and in the subsample.
    tolerance : the largest subsampling error of corrected, in standard errors.
    criterion, sampling, sketch_rows, projection_dim, max_influence : how two_step chooses its rows.
    uniform_share : the share of the subsample that is drawn uniformly.
    save_sample : a Parquet file for the sampled rows.
    starts : starting points in each round of a mixture's search.
    max_passes : passes over the data after which the fit fails.
    workers, scheduler : the number of local threads, or the address of a Dask scheduler.
    output : a path or URL for the result's JSON.
    progress : called with (stage, done, total) as the fit goes.
    """
    keys = {key: value for key, value in locals().items() if key not in ("data", "progress")}
    return _run_on(data, keys, progress)


def fit_many(
    data: object, models: Mapping[str, str | Mapping[str, Any]], *, progress: Progress = silent, **keys: Any
) -> Results:
    """Fit several models in shared passes: `fit_many(frame, {"a": "y ~ x", "b": "y ~ x + g"}, family=...)`.

    Parameters
    ----------
    data : as for `fit`.
    models : for each name, a formula, or a dict of the keywords of `fit` in which that model differs.
    progress : called with (stage, done, total) as the fits go.
    keys : keywords of `fit`, for all the models. Unless `complete=[]`, they all use the same rows.
    """
    return cast(Results, _run_on(data, keys, progress, models={} if models is None else models))


def _run_on(data: object, keys: Mapping[str, Any], progress: Progress, **job: object) -> Result | Results:
    paths = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return run(nest({**keys, "path": data}) | job, progress=progress)
    return run(nest(keys) | job, data=data, progress=progress)


def _check_call(arguments: Sequence[object], keys: Mapping[str, object]) -> None:
    usage = 'as in subfit.fit(data, "y ~ x + g", family="binomial").'
    given = dict(zip(("data", "formula"), arguments, strict=False))
    data, formula = ({**keys, **given}.get(name) for name in ("data", "formula"))
    if "path" in keys:
        raise JobError("subfit.fit takes the path as its first argument, not as path=.")
    if isinstance(data, str) and "~" in data[1:] and not (isinstance(formula, str) and "~" in formula[1:]):
        raise JobError(f"subfit.fit takes the data first and the formula second. Swap them, {usage}")
    nest({key: value for key, value in keys.items() if key not in ("data", "progress")})
    if data is None or not isinstance(formula, str) or given.keys() & keys.keys():
        raise JobError(f"subfit.fit takes one table with all the columns, then a formula as text, {usage}")
    if len(arguments) > 2:
        raise JobError(f"After the data and the formula, give each argument by name, {usage}")
    if hasattr(clusters := keys.get("clusters"), "dtype") and len(clusters) > 2:  # type: ignore[arg-type]
        raise JobError("clusters takes column names, as in clusters='site', and not the columns' values.")
    if "family" not in keys:
        raise JobError(f"model.family is required. {choosing_a_family()}", ("model", "family"))


def check(job: JobLike, *, overrides: Sequence[str] = ()) -> "Plan | dict[str, Plan]":
    """Validate a job against its data's metadata and say what a run would do. Nothing is written.

    A job with `models` gives the plan of each, by name.
    """
    plans = {}
    with _opened(job, overrides, in_memory=False) as entries:
        from subfit.engine import open_data, plan

        with open_data([entry.job for entry in entries], None, silent) as source:
            for entry in entries:
                with citing(entry.name, entry.own):
                    plans[entry.name or ""] = plan(entry.job, source)
    return plans[""] if entries[0].name is None else plans


def load(path: str | os.PathLike[str]) -> Result | Results:
    """Read a saved result, or a set of them, from a path or URL."""
    location = resolve(path, Path.cwd())
    name, content = redact(location), read_bytes(location)
    try:
        fields = from_json(content.decode("utf-8-sig"))
    except ValueError:
        raise DataError(f"{name} is not a subfit result: it is not JSON. Give a job's output file.") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise DataError(f"{name} is not a subfit result: it has no format_version. Give a job's output file.")
    if version > FORMAT_VERSION:
        raise DataError(
            f"{name} has format_version {version}; this subfit reads up to {FORMAT_VERSION}. Upgrade subfit."
        )
    try:
        return (
            Results(SetDocument.model_validate(fields))
            if "fits" in fields
            else Result(Document.model_validate(fields))
        )
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(map(str, error["loc"]))
        raise DataError(f"{name} is a damaged result ({field}: {error['msg']}). Run its job again.") from None


def _callers_level() -> int:
    """The stack level of the user's own call, which may have come through `fit`."""
    level = 2
    while sys._getframe(level).f_globals is globals():
        level += 1
    return level


@contextmanager
def _opened(job: JobLike, overrides: Sequence[str], *, in_memory: bool) -> Iterator[list[Entry]]:
    """The validated job of each model. While it is open, errors cite the line or override at fault."""
    if not isinstance(job, Mapping | str | os.PathLike):
        raise JobError(f"A job is a path or a dict, not a {type(job).__name__}. For a table, use subfit.fit.")
    if isinstance(job, Mapping) and not overrides:
        yield parse_entries(job, partial(parse_job, in_memory=in_memory))
        return
    from subfit.job.file import JobFile, read_job_file  # YAML is slow to import

    file = JobFile(None, job) if isinstance(job, Mapping) else read_job_file(Path(job).expanduser())
    for override in [overrides] if isinstance(overrides, str) else overrides:
        file = file.overridden(override)
    with file.citing_lines():
        parse = partial(parse_job, file=file.path, overridden=file.options, in_memory=in_memory)
        yield parse_entries(file.keys, parse)
