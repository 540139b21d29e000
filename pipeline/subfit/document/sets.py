"""The JSON of a job that has `models` or `by`."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from subfit.arrays import Label
from subfit.document import FORMAT_VERSION, SCHEMA_DIALECT, Document
from subfit.document.base import Record
from subfit.job.schema import Location


class SetMember(Record):
    """One fit, or the reason why there is none. A model that failed in all groups at once has no group."""

    model: str | None = None
    group: Label | None = None
    error: str | None = None
    result: Document | None = None

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if (self.error is None) == (self.result is None):
            raise ValueError("should have either a result or an error")
        return self


class SetDocument(Record):
    """Several fits by subfit, made in shared passes."""

    model_config = ConfigDict(title="subfit set of results")

    format_version: Literal[2] = FORMAT_VERSION
    by: str | None = None
    ungrouped: int | None = None
    """Rows that were left out for having no value of `by`."""
    passes: float
    """Of all the fits together, in full reads of all their columns."""
    timings: dict[str, float]
    output: Location | None = None
    fits: list[SetMember] = Field(min_length=1)


def json_schema() -> dict[str, Any]:
    """The published schema. It refers to that of a single result."""
    schema = SetDocument.model_json_schema()
    member = schema["$defs"]["SetMember"]
    member["properties"]["result"]["anyOf"][0] = {"$ref": "result.schema.json"}
    return {"$schema": SCHEMA_DIALECT, **schema, "$defs": {"SetMember": member}}
