"""The answer to a job."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from subfit.display import summary_html, summary_text
from subfit.document import Coefficient, Document
from subfit_io.location import resolve
from subfit_io.output import check_writable, write_bytes

if TYPE_CHECKING:
    import pandas as pd


class _Text(str):
    """A string that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Result:
    """A fitted model. `document` has each field of the result's JSON as an attribute."""

    document: Document

    def summary(self) -> str:
        """The equation, the coefficient table, the row counts and any warnings, as text."""
        return _Text(summary_text(self.document))

    def tidy(self) -> "pd.DataFrame":
        """One row for each coefficient, with the fields of the JSON as columns."""
        import pandas as pd

        # Built as objects, or the null category of a shared slope would turn the label 1 into 1.0.
        table = pd.DataFrame([c.model_dump() for c in self.document.coefficients], dtype=object)
        types = dict.fromkeys(Coefficient.model_fields, "float64")
        types.update(term="str", kind="str", status="str", category="object", component="Int64")
        return table.astype(types)

    def to_json(self) -> str:
        """The text that `save` writes."""
        return self.document.model_dump_json(indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        """The JSON as plain dicts and lists."""
        fields: dict[str, Any] = from_json(self.document.model_dump_json())
        return fields

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON to a path or URL. An earlier file there is replaced whole or not at all."""
        location = resolve(os.fspath(path), Path.cwd())
        check_writable(location)
        write_bytes(location, self.to_json().encode())

    def __repr__(self) -> str:
        document = self.document
        return (
            f"<subfit.Result: {document.job.model.family}, {len(document.coefficients)} coefficients, "
            f"{document.rows.used:,} rows, {document.method_used}>"
        )

    def _repr_html_(self) -> str:
        return summary_html(self.document)
