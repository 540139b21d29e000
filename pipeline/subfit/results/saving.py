"""Writing a result, or a set of them."""

import os
from abc import ABC, abstractmethod
from typing import Any

from pydantic_core import from_json

from subfit.job.protection import data_paths, protect
from subfit.job.schema import Job
from subfit_io.storage.location import address
from subfit_io.storage.output import check_writable, write_bytes


class Saved(ABC):
    document: Any
    """A `Record`."""

    def to_json(self) -> str:
        """The text that `save` writes."""
        return f"{self.document.model_dump_json(indent=2, context='file')}\n"

    def to_dict(self) -> dict[str, Any]:
        """The JSON as plain dicts and lists. No matrix is packed."""
        fields: dict[str, Any] = from_json(self.document.model_dump_json())
        return fields

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON to a path or URL. An earlier file there is replaced whole or not at all."""
        self._write(path, self.to_json())

    @property
    @abstractmethod
    def _job(self) -> Job:
        """One that names the data, which must not be overwritten."""

    def _write(self, path: str | os.PathLike[str], text: str) -> None:
        location = address(path)
        protect(location, data_paths(self._job), parquet=False)
        check_writable(location)
        write_bytes(location, text.encode())
