"""The Python entry points. The command line calls these too."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import from_json

from subfit.document import FORMAT_VERSION, Document
from subfit.execution.progress import Progress, silent
from subfit.job.schema import Job
from subfit.job.validation import nest, parse_job
from subfit.results.result import Result
from subfit_io.errors import DataError, JobError, SubfitWarning
from subfit_io.storage.location import redact, resolve
from subfit_io.storage.output import Outputs, check_writable, read_bytes

if TYPE_CHECKING:
    from subfit.engine import Plan

JobLike = str | os.PathLike[str] | Mapping[str, Any]


def run(job: JobLike, *, data: object = None, progress: Progress = silent) -> Result:
    """Fit a job, and write the result if the job has an `output`.

    Parameters
    ----------
    job : the path of a YAML job file, or the same keys as a dict.
    data : a table in memory or a Dask collection, to fit in place of the job's `data.path`.
    progress : called with (stage, done, total) as the fit goes.
    """
    with _opened(job, in_memory=data is not None) as valid:
        for location in filter(None, (valid.output, valid.estimator.save_sample)):
            check_writable(location)
        from subfit.engine import execute  # slow to import, so a bad job is refused first

        with Outputs() as outputs:
            result = Result(execute(valid, data, progress, outputs), data)
            if valid.output is not None:
                outputs.write_bytes(valid.output, result.to_json().encode())
    for notice in result.document.warnings:
        warnings.warn(notice.message, SubfitWarning, stacklevel=_callers_level())
    return result


def fit(data: object, formula: str, *, progress: Progress = silent, **keys: Any) -> Result:
    """Fit a model in one call: `fit(frame, "y ~ x + g", family="cumulative", seed=1)`.

    Parameters
    ----------
    data : a path, URL, glob or list of paths; a pandas, Polars or Arrow table; a Dask array or DataFrame.
    formula : the response and the predictors, as in a job's `model.formula`.
    progress : called with (stage, done, total) as the fit goes.
    **keys : any other keys of a job, without their sections. `family` is required.
    """
    if "path" in keys:
        raise JobError("subfit.fit takes the path as its first argument, not as path=.")
    on_disk = isinstance(data, str | os.PathLike | list | tuple)
    job = nest({"path": data if on_disk else None, "formula": formula, **keys})
    return run(job, data=None if on_disk else data, progress=progress)


def check(job: JobLike) -> "Plan":
    """Validate a job against its data's metadata and say what a run would do. Nothing is written."""
    with _opened(job, in_memory=False) as valid:
        from subfit.engine import plan

        return plan(valid)


def load(path: str | os.PathLike[str]) -> Result:
    """Read a saved result from a path or URL."""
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
        return Result(Document.model_validate(fields))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(map(str, error["loc"]))
        raise DataError(f"{name} is a damaged result ({field}: {error['msg']}). Run its job again.") from None


def _callers_level() -> int:
    """The stack level of the user's own call, which may have come through `fit`."""
    return 3 if sys._getframe(2).f_globals is globals() else 2


@contextmanager
def _opened(job: JobLike, *, in_memory: bool) -> Iterator[Job]:
    """The validated job. While it is open, errors cite the lines of its file, if it has one."""
    if isinstance(job, Mapping):
        yield parse_job(job, in_memory=in_memory)
    elif isinstance(job, str | os.PathLike):
        from subfit.job.file import read_job_file

        file = read_job_file(Path(job).expanduser())
        with file.citing_lines():
            yield parse_job(file.keys, file=file.path, in_memory=in_memory)
    else:
        raise JobError(f"A job is a path or a dict, not a {type(job).__name__}. For a table, use subfit.fit.")
