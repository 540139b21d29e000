"""Which chunks a store has. Zarr reads an absent one as the fill value, and says nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from subfit_io.errors import DataError
from subfit_io.formats.zarr.array import Store, chunk_grid
from subfit_io.formats.zarr.encoding import fill_means_missing, zero_is_in_doubt
from subfit_io.inventory import Inventory, Notice
from subfit_io.names import listing
from subfit_io.storage.failures import changed, is_absent, reporting
from subfit_io.storage.files import Stamp, below, for_each, list_files, through_fsspec
from subfit_io.storage.location import is_url, is_web, join


@dataclass(frozen=True, kw_only=True)
class Chunks(Inventory):
    """The chunks, or shards, of the columns that a job has required."""

    store: Store
    arrays: Mapping[str, Any]
    found: dict[str, dict[str, Stamp | None]] = field(default_factory=dict)
    """By array and key; None for one that is absent."""

    def require(self, columns: Sequence[str]) -> None:
        bands: dict[tuple[str, int], set[int]] = {}
        for column in map(self.store.columns.__getitem__, columns):
            band = (column.number or 0) // chunk_grid(self.arrays[column.array])[-1 - column.row_axis]
            bands.setdefault((column.array, column.row_axis), set()).add(band)
        for (name, axis), across in bands.items():
            array, found = self.arrays[name], self.found.setdefault(name, {})
            down = range(math.ceil(array.shape[axis] / chunk_grid(array)[axis]))
            places = product(*((across, down) if axis else (down, across))[: array.ndim])
            found |= self._look(
                name, [k for k in map(array.metadata.encode_chunk_key, places) if k not in found]
            )
            if None in found.values() and not self.store.fills and not fill_means_missing(array):
                raise DataError(
                    f"Some chunks of {self.store.location} are absent: {self._absent(name)}. If the store "
                    "was copied in part, copy it whole. If its writer left out the chunks that hold only the "
                    "fill value, set data.absent_chunks to fill."
                )

    def verify(self) -> None:
        for name, found in self.found.items():
            if self._look(name, list(found)) != found:
                raise changed(self.store.location)

    def stamps(self) -> dict[str, Stamp]:
        return {
            join(self.store.location, f"{name}/{key}"): stamp
            for name, found in self.found.items()
            for key, stamp in found.items()
            if stamp
        }

    def notices(self) -> list[Notice]:
        return [*self._absent_chunks(), *self._zero_fills()]

    def _zero_fills(self) -> list[Notice]:
        names = [name for name in self.found if zero_is_in_doubt(self.arrays[name])]
        message = (
            f"The fill value of {listing(names)} is 0, which was read as a value, though xarray reads it as "
            "missing. If it does mean missing, give the array the attribute missing_value = 0."
        )
        return [("zero_fill", message)] if names else []

    def _absent_chunks(self) -> list[Notice]:
        counts = [self._absent(name) for name, found in self.found.items() if None in found.values()]
        message = (
            f"Some Zarr chunks are absent: {', '.join(counts)}. That is right if they held only the fill "
            "value, and wrong if the store was copied in part."
        )
        return [("absent_chunks", message)] if counts else []

    def _absent(self, name: str) -> str:
        array, stamps = self.arrays[name], list(self.found[name].values())
        value = "missing" if fill_means_missing(array) else array.fill_value or 0
        return f"{stamps.count(None):,} of {len(stamps):,} in {name!r}, whose fill value is {value}"

    def _look(self, name: str, keys: Sequence[str]) -> dict[str, Stamp | None]:
        folder = join(self.store.location, name)
        with reporting(self.store.location):
            present = _stamps(folder, keys) if keys else {}
        return {key: present.get(key) for key in keys}


def _stamps(folder: str, keys: Sequence[str]) -> Mapping[str, Stamp | None]:
    if not is_url(folder):
        return list_files(folder)
    system, path = through_fsspec(folder)  # as zarr reads; and Arrow's listings have no tags
    if not is_web(folder):
        return {below(path, file): Stamp.of(info) for file, info in system.find(path, detail=True).items()}

    def ask(key: str) -> Stamp | None:
        try:
            return Stamp.of(system.info(join(path, key)))
        except FileNotFoundError as error:
            if is_absent(error):
                return None
            raise

    return dict(zip(keys, for_each(ask, keys, remote=True), strict=True))
