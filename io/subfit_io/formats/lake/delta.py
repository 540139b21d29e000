"""Delta tables, through deltalake."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit_io.columns import unpack
from subfit_io.errors import DataError
from subfit_io.formats.base import Locations, Options
from subfit_io.formats.lake.snapshot import Column, DataFile, read_snapshot
from subfit_io.names import listing
from subfit_io.source import Source
from subfit_io.storage.failures import needing, reporting
from subfit_io.storage.files import s3_settings
from subfit_io.storage.location import address, is_url, join

if TYPE_CHECKING:
    from deltalake import DeltaTable

_READER_VERSION = 3
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
"""What a table may ask of its readers."""


def read(data: "Locations | DeltaTable", options: Options) -> Source:
    table = _open(data[0]) if isinstance(data, Locations) else data
    root = _location(table.table_uri).rstrip("/")
    with reporting(root):
        _require_readable(table, root)
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        columns = [_column(field, mode) for field in pa.schema(table.schema().to_arrow())]
        files = sorted(_files(table, root), key=lambda file: file.location)
    return read_snapshot(f"Delta version {table.version()}", columns, files, options)


def _open(root: str) -> "DeltaTable":
    with needing("delta", f"{root} is a Delta table"):
        from deltalake import DeltaTable
    with reporting(root):
        settings = {}
        if root.startswith("s3://"):
            endpoint, settings["AWS_REGION"] = s3_settings(root.split("/")[2])
            if endpoint:
                settings |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
        return DeltaTable(root, storage_options=settings)


def _location(uri: str) -> str:
    return address(uri if uri.startswith("file:") else unquote(uri))


def _require_readable(table: "DeltaTable", root: str) -> None:
    protocol = table.protocol()
    unknown = sorted(set(protocol.reader_features or ()) - _FEATURES)
    if unknown or protocol.min_reader_version > _READER_VERSION:
        needs = listing(unknown) or f"reader version {protocol.min_reader_version}"
        raise DataError(
            f"The Delta table {root} needs {needs}, which subfit lacks. Export its current rows to Parquet."
        )


def _column(field: pa.Field, mode: str) -> Column:
    notes = field.metadata or {}
    stored = field.name if mode == "none" else notes[b"delta.columnMapping.physicalName"].decode()
    number = int(notes[b"delta.columnMapping.id"]) if mode == "id" else None
    return Column(field.name, field.type, [stored], number)


def _files(table: "DeltaTable", root: str) -> Iterator[DataFile]:
    actions = pa.table(table.get_add_actions())
    wanted = [name for name in ("path", "partition", "deletion_vector") if name in actions.column_names]
    rows: list[dict[str, Any]] = actions.select(wanted).to_pylist()
    deleted = _deleted(table) if "deletionVectors" in (table.protocol().reader_features or ()) else {}
    for row in rows:
        path = row["path"]  # a URI, which is absolute in a shallow clone
        location = _location(path) if is_url(path) or path.startswith("file:") else join(root, unquote(path))
        yield DataFile(location, row.get("partition") or {}, deleted.pop(location, None))
    for location in deleted:
        raise DataError(f"{root} has deleted rows in {location}, which it does not list. Run OPTIMIZE on it.")


def _deleted(table: "DeltaTable") -> dict[str, NDArray[np.uint8]]:
    return {
        _location(uri.as_py()): np.packbits(~unpack(keep.values)[0])
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, keep in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }
