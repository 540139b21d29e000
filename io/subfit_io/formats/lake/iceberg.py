"""Iceberg tables, through pyiceberg."""

import io
import re
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from subfit_io.errors import DataError
from subfit_io.formats.base import Locations, Options
from subfit_io.formats.lake.snapshot import Column, DataFile, read_snapshot
from subfit_io.names import listing
from subfit_io.source import Source
from subfit_io.storage.failures import needing, reporting
from subfit_io.storage.files import list_files, open_file
from subfit_io.storage.location import address, join
from subfit_io.storage.output import read_bytes

if TYPE_CHECKING:
    from pyiceberg.table import FileScanTask, Table

_VERSION = re.compile(r"v?(\d+)[^/]*\.metadata\.json")
_REWRITE = "Compact the table, or export its current rows to Parquet."


def read(data: "Locations | Table", options: Options) -> Source:
    table = _open(data[0]) if isinstance(data, Locations) else data
    root, snapshot = _location(table.location()), table.current_snapshot()
    with reporting(root):
        try:
            tasks = list(table.scan().plan_files())
        except (ValueError, NotImplementedError) as error:
            if "equality deletes" not in str(error):
                raise
            raise DataError(f"{root} has equality deletes, which subfit cannot apply. {_REWRITE}") from None
        columns, deletes = _columns(table), cache(_positions)
        files = [
            DataFile(_location(task.file.file_path), _partition(table, task), _deleted(task, deletes))
            for task in sorted(tasks, key=lambda task: task.file.file_path)
        ]
    version = f"Iceberg snapshot {snapshot.snapshot_id}" if snapshot else "any Iceberg snapshot"
    return read_snapshot(version, columns, files, options)


def _location(path: str) -> str:
    """Iceberg's file: URLs are not escaped."""
    return address(re.sub(r"^file:(//)?", "", path))


class _Storage:
    """As much of a FileIO as planning uses. A table's own properties could name any class, or any host."""

    def new_input(self, location: str) -> Any:
        return SimpleNamespace(
            location=location, open=lambda **_: io.BytesIO(read_bytes(_location(location)))
        )


def _open(location: str) -> "Table":
    with needing("iceberg", f"{location} is an Iceberg table"):
        from pyiceberg.catalog.noop import NoopCatalog
        from pyiceberg.serializers import FromInputFile
        from pyiceberg.table import StaticTable
    with reporting(location):
        file = location if location.endswith(".metadata.json") else _newest(join(location, "metadata"))
        storage: Any = _Storage()
        metadata = FromInputFile.table_metadata(storage.new_input(file))
        return StaticTable(("table",), metadata, file, storage, NoopCatalog("none"))


def _newest(folder: str) -> str:
    """The metadata file of the highest version. If that is in doubt, only the table's catalog can tell."""
    versions: dict[int, list[str]] = {}
    for name in sorted(list_files(folder)):
        if match := _VERSION.fullmatch(name):
            versions.setdefault(int(match[1]), []).append(name)
    if not versions:
        raise DataError(
            f"{folder} has no metadata file that pyiceberg reads. Pass the table from its catalog."
        )
    newest, first = versions[max(versions)], versions[min(versions)]
    # A table that was dropped and made again counts from the start, in the same folder.
    tables = {_identity(join(folder, name)) for name in first} if first[1:] else ()
    if len(newest) > 1 or len(tables) > 1:
        raise DataError(
            f"{folder} does not show which metadata file is current, since it has the rivals "
            f"{listing(newest if newest[1:] else first)}. Give the current one as data.path, or pass the "
            "table from its catalog."
        )
    return join(folder, newest[0])


def _identity(location: str) -> object:
    from pyiceberg.serializers import FromInputFile

    return FromInputFile.table_metadata(_Storage().new_input(location)).table_uuid


def _columns(table: "Table") -> list[Column]:
    """A file with no ids, as `add_files` takes them, is read by the table's mapping of names."""
    mapped = {each.field_id: each.names for each in table.name_mapping() or ()}
    schema = table.schema()
    return [
        Column(each.name, type_, mapped.get(each.field_id, [each.name]), each.field_id, each.initial_default)
        for each, type_ in zip(schema.fields, schema.as_arrow().types, strict=True)
    ]


def _partition(table: "Table", task: "FileScanTask") -> dict[str, object]:
    if task.file.file_format.name != "PARQUET":
        raise DataError(
            f"{task.file.file_path} is not Parquet, as subfit needs an Iceberg table's files to be."
        )
    names = {each.field_id: each.name for each in table.schema().fields}
    return {
        names[each.source_id]: task.file.partition[number]
        for number, each in enumerate(table.specs()[task.file.spec_id].fields)
        if str(each.transform) == "identity" and each.source_id in names
    }


def _deleted(task: "FileScanTask", positions: Any) -> NDArray[np.uint8] | None:
    if not task.delete_files:
        return None
    flags = np.zeros(task.file.record_count, np.bool_)
    for file in task.delete_files:
        if file.file_format.name != "PARQUET":
            raise DataError(
                f"{file.file_path} marks deleted rows in the format {file.file_format.name}, which subfit "
                f"cannot apply. {_REWRITE}"
            )
        flags[positions(file.file_path).get(task.file.file_path, [])] = True
    return np.packbits(flags)


def _positions(path: str) -> dict[str, NDArray[np.int64]]:
    """The rows that a delete file removes from each data file."""
    with reporting(location := _location(path)), open_file(location)[0] as file:
        rows = pq.ParquetFile(file, read_dictionary=["file_path"]).read(["file_path", "pos"])
    lists = rows.unify_dictionaries().group_by("file_path").aggregate([("pos", "list")])
    return {
        name.as_py(): pos.values.to_numpy()
        for name, pos in zip(lists["file_path"], lists["pos_list"], strict=True)
    }
