"""Recognize tables that a log manages. Their folders hold files that are not part of the table."""

import re
from collections.abc import Iterable, Sequence

from subfit_io.errors import DataError
from subfit_io.storage.failures import is_denied
from subfit_io.storage.files import is_folder, list_files
from subfit_io.storage.location import join, lineage
from subfit_io.storage.overlap import real

_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "metadata": "an Iceberg table",
}
_ENTRY = re.compile(
    r"(?P<root>(?:.*/)??)(?P<log>(?:_delta_log|_spark_metadata)(?=/)|\.hoodie(?=/|_partition_metadata)"
    r"|metadata(?=/v?\d[^/]*\.metadata\.json(?:\.gz)?$))"
)


def may_be_log(name: str) -> bool:
    """Whether a path in a listing is, or leads to, an entry of a log. A folder's name ends in a slash."""
    return bool(_ENTRY.match(name)) or f"/{name}".endswith("/metadata/")


def refuse_managed(folder: str, listed: Iterable[str], chosen: Sequence[str]) -> None:
    """Refuse a folder that is, holds or lies in such a table. The names are paths below the folder."""
    for root, log in sorted({entry.group("root", "log") for entry in map(_ENTRY.match, listed) if entry}):
        if not root or any(name.startswith(root) for name in chosen):
            raise _refusal(join(folder, root), log)
    for above, _ in lineage(real(join(folder, ""))):
        for log in _LOGS:
            if has_log(above, log):
                raise _refusal(above, log)


def has_log(root: str, log: str) -> bool:
    folder = join(root, log)

    def is_entry(name: str) -> bool:
        return bool(_ENTRY.match(f"{log}/{name}"))

    try:
        # Many a folder is called metadata.
        return bool(is_folder(folder)) and (
            log != "metadata" or any(map(is_entry, list_files(folder, is_entry)))
        )
    except OSError as error:
        if is_denied(error):  # the right to read a folder need not reach above it
            return False
        raise


def _refusal(root: str, log: str) -> DataError:
    readable = "Give that folder, and only that, as data.path." if log in ("_delta_log", "metadata") else None
    return DataError(
        f"{root.rstrip('/')} is {_LOGS[log]}, whose Parquet files can include deleted rows, or rows that "
        f"were never committed. {readable or 'Export its current rows to plain Parquet first.'}"
    )
