"""What a writer declared about its columns: categories, text, time zones and indexes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from subfit_io.types import Label


@dataclass(frozen=True)
class Categorical:
    """A column of categories. It is a factor, even if they are numbers."""

    ordered: bool
    """Whether they are ranked, as against merely listed."""
    listed: bool = True
    """Whether the rows come with a dictionary that has the categories in their order."""


def categorical_columns(schema: pa.Schema, *, typed: bool = True) -> dict[str, Categorical]:
    """Ordered dictionaries, and what pandas marked. A plain dictionary is only an encoding.

    If the schema is `typed` as its writer had it, a mark on a column that is no dictionary is stale.
    """
    notes = _pandas_notes(schema, "categorical")
    marked = {name: Categorical(bool(note.get("ordered"))) for name, note in notes.items()}
    for field in schema:
        if not pa.types.is_dictionary(field.type):
            if typed:
                marked.pop(field.name, None)
        elif field.type.ordered:
            marked[field.name] = Categorical(True)
        elif typed and marked.get(field.name) == Categorical(True):  # made anew, as from folders' names
            marked[field.name] = Categorical(True, listed=False)
    return marked


def common_categorical(found: Iterable[Categorical | None]) -> Categorical | None:
    """The declaration of a column that lies in several files. They must all make it.

    But if only some rank it, it is ranked in an unknown order, so that it is never sorted unnoticed.
    """
    distinct = set(found)
    ordered = any(each and each.ordered for each in distinct)
    if ordered or (distinct and all(distinct)):
        return Categorical(ordered, listed=all(each and each.listed for each in distinct))
    return None


def common_order(lists: Collection[Sequence[Label]], *, ordered: bool) -> Sequence[Label] | None:
    """The order that all these lists of categories give, if they agree. Ranked ones may leave some out."""
    longest = max(lists, key=len, default=())
    for each in lists:
        rest = iter(longest)
        if not (each and all(label in rest for label in each) if ordered else each == longest):
            return None
    return longest or None


def time_zones(schema: pa.Schema) -> dict[str, str | None]:
    """As pandas noted them. It names a partition's folder in UTC."""
    return {name: note.get("timezone") for name, note in _pandas_notes(schema, "datetimetz").items()}


def text_columns(schema: pa.Schema) -> set[str]:
    """Those that pandas held as text, which a folder's name such as `site=10` no longer shows."""
    # From version 3, pandas notes its string types as objects.
    strings = ("str", "string", "string[pyarrow]", "large_string[pyarrow]")
    return {*_pandas_notes(schema, "unicode"), *_pandas_notes(schema, *strings, key="numpy_type")}


def _pandas_notes(schema: pa.Schema, *types: str, key: str = "pandas_type") -> dict[str, dict[str, Any]]:
    return {
        str(column.get("field_name") or column.get("name")): column.get("metadata") or {}
        for column in (schema.pandas_metadata or {}).get("columns", [])
        if column.get(key) in types
    }


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas or Dask stored an index, even if a later tool dropped their note of it."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = ("__index_level_", "__null_dask_index__")
    return frozenset(name for name in schema.names if name in noted or name.startswith(unnamed))
