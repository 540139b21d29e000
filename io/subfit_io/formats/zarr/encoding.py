"""Undo the packing and masking that xarray writes (the CF conventions)."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from subfit_io.columns import Array, Values, from_numpy, labels, type_of

TEXT = "SUT"


@dataclass(frozen=True)
class Encoding:
    missing: tuple[float | str | bytes, ...] = ()
    scale: float | None = None
    offset: float | None = None
    boolean: bool = False

    @classmethod
    def of(cls, array: Any) -> "Encoding":
        kind, attrs = array.dtype.kind, array.attrs
        if kind not in "iuf" + TEXT:
            return cls()
        scale, offset = attrs.get("scale_factor"), attrs.get("add_offset")
        fill = attrs.get("_FillValue")
        if isinstance(fill, str) and array.metadata.zarr_format == 3 and kind not in "UT":
            fill = base64.b64decode(fill) if kind == "S" else np.frombuffer(base64.b64decode(fill), "<f8")
        # In version 2 the marker is the array's fill value. But 0 is also zarr's default, and a usual label.
        packed = scale is not None or offset is not None
        if "_ARRAY_DIMENSIONS" in attrs and fill is None and (packed or array.metadata.fill_value != 0):
            fill = array.metadata.fill_value
        given = (marker for marker in (fill, attrs.get("missing_value")) if marker is not None)
        markers = [marker for some in given for marker in np.ravel(some).tolist()]
        if kind in TEXT:
            texts = (marker for marker in markers if isinstance(marker, str | bytes))
            return cls(tuple(t.encode() if kind == "S" and isinstance(t, str) else t for t in texts))
        return cls(tuple(m for m in markers if not np.isnan(m)), scale, offset, attrs.get("dtype") == "bool")

    def decode(self, stored: Array) -> Values:
        data = stored.astype(np.bool_) if self.boolean else stored
        if self.scale is not None or self.offset is not None:
            data = data.astype(np.float64) * (1 if self.scale is None else self.scale) + (self.offset or 0)
        if self.missing and (absent := np.logical_or.reduce([stored == m for m in self.missing])).any():
            data = (
                np.where(absent, np.nan, data) if data.dtype.kind == "f" else np.ma.array(data, mask=absent)
            )
        return from_numpy(data)


def holds_times(array: Any) -> bool:
    """xarray picks the unit of a date or a duration anew for each store, so its numbers mean nothing."""
    return " since " in str(array.attrs.get("units")) or str(array.attrs.get("dtype")).startswith("timedelta")


def zero_is_in_doubt(array: Any) -> bool:
    """Whether xarray would take 0 for missing, where it is read here as a value."""
    marked = "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2
    return marked and array.dtype.kind in "iuf" and array.fill_value == 0 and not fill_means_missing(array)


def fill_means_missing(array: Any) -> bool:
    if array.fill_value is None:  # zarr then reads zeros
        return False
    return bool(labels(Encoding.of(array).decode(np.full(1, array.fill_value, array.dtype)))[0][0] < 0)


def decoded_type(array: Any) -> Any:
    return type_of(Encoding.of(array).decode(np.zeros(0, array.dtype)))
