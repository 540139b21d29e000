"""Keep outputs away from inputs."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from subfit.job.schema import Job
from subfit_io.errors import JobError
from subfit_io.formats.parquet.discovery import is_data
from subfit_io.storage.location import is_url, redact, resolve
from subfit_io.storage.overlap import is_among, is_one_of


def data_paths(job: Job) -> list[str]:
    paths = [job.data.path] if isinstance(job.data.path, str) else job.data.path or []
    return [resolve(path, Path.cwd()) for path in paths]


def overwrite_risk(location: str, paths: Sequence[str], *, parquet: bool) -> str | None:
    """The risk in writing there: to replace the data, or to be read as data by the next run.

    A result or a report may lie in the data's folder, since no reader would take it for data. But a
    table's log is JSON too.
    """
    if is_one_of(location, paths):
        return "would overwrite the data. Choose another path."
    name = PurePosixPath(location.lower())
    harmless = not parquet and name.suffix in (".json", ".html") and not is_data(name.name)
    in_log = "_delta_log" in name.parts or name.name.endswith(".metadata.json")
    if (in_log or not harmless) and is_among(location, paths):
        return "is among the files of the data, and would overwrite or join them. Choose a path outside them."
    return None


def protect(location: str, paths: Sequence[str], *, parquet: bool) -> None:
    if risk := overwrite_risk(location, paths, parquet=parquet):
        raise JobError(f"The output {redact(location)} {risk}")


def protect_files(location: str, files: Iterable[tuple[int, str]]) -> None:
    """The files that were found may be links to anywhere, and have any name."""
    if (is_url(location) or Path(location).exists()) and is_one_of(location, (file for _, file in files)):
        raise JobError(f"The output {redact(location)} would overwrite the data. Choose another path.")
