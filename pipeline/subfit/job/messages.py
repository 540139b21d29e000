"""From pydantic's complaints about a job to one error, which names the key and says what to write."""

import re
from typing import Any

from pydantic_core import ErrorDetails

from subfit.job import hints
from subfit.job.schema import SECTION_OF, SECTIONS, Csv, Job, Margins, Section
from subfit_io.errors import JobError
from subfit_io.names import nearest
from subfit_io.storage.location import redact

_HOLDERS: dict[str, type[Section]] = {"": Job, **SECTIONS, "data.csv": Csv, "inference.margins": Margins}
"""Whatever has keys of its own, by its dotted name."""
_COLUMN_KEYS = (
    "frequency_weights",
    "sampling_weights",
    "trials",
    "clusters",
    "strata",
    "by",
    "complete",
    "text",
    "numbers",
)


def explain(errors: list[ErrorDetails], keys: dict[str, Any]) -> JobError:
    # A misspelt key explains the missing one that comes with it. Of a union's members, the one that got
    # furthest into the value is the one the user meant.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    if error["type"] != "extra_forbidden":
        error = max((e for e in errors if e["loc"][:2] == error["loc"][:2]), key=lambda e: len(e["loc"]))
    path, names = _place(error, keys)
    name, key, given = ".".join(names), names[-1], error["input"]
    match error["type"]:
        case "extra_forbidden" | "invalid_key":
            message = f"Unknown key {name!r}. {_suggest_key('.'.join(names[:-1]), key)}"
        case "missing":
            message = f"{name} is required. {hints.choosing_a_family() * (key == 'family')}".strip()
        case "model_type":
            message = f"{name} should hold keys, each on an indented line of its own, written `key: value`"
            message += f" (in Python, a dict). {nearest('', _HOLDERS[name].model_fields)}"
        case "literal_error" if key == "family":
            message = f"{name} cannot be {_shown(given)}. {hints.about_family(given)}"
        case "literal_error":
            choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
            advice = hints.about_value(key, given) or nearest(str(given), choices)
            message = f"{name} cannot be {_shown(given)}. {advice}"
        case "string_type" if names == ["model", "by"] and isinstance(given, list | tuple):
            message = f"{name} takes the name of one column. To group by several, join them in a new column."
        case "string_type" | "list_type" if key in _COLUMN_KEYS and given is not None:
            message = f"{name} takes column names, as text, and not the columns' values; got {_shown(given)}."
        case "string_type" if given is None:
            message = f"{name} should be text. Put quotes around null, or around an empty value."
        case "list_type":
            message = f"{name} should be a list in square brackets, like [a, b]; got {_shown(given)}."
        case "dict_type":
            message = f"{name} should hold pairs, like {{a: b, c: d}}; got {_shown(given)}."
        case _:
            rule = re.sub(r"^(Value error,|Input|String|List|Value) | after validation.*", "", error["msg"])
            message = f"{name} {rule}; got {_shown(given)}."
    return JobError(message, tuple(path))


def unknown_keyword(key: str) -> JobError:
    """Of `subfit.fit`, which takes the keys without their sections."""
    if key in SECTIONS:
        return JobError(f"subfit.fit takes the keys of {key!r} one by one, as in method='exact'.")
    if key == "models":
        return JobError("For several models, call subfit.fit_many(data, {name: formula, ...}, family=...).")
    inner = f"It goes inside csv, as in csv={{{key!r}: ...}}." if key in Csv.model_fields else None
    advice = hints.about_key(key) or inner or nearest(key, [*SECTION_OF, "output"])
    return JobError(f"Unknown key {key!r}. {advice}")


def _place(error: ErrorDetails, keys: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The way to the fault in the job as it was written, with and without the places in lists.

    pydantic's own also has the members of unions, and the lists that stand for a single value.
    """
    path: list[str] = []
    names: list[str] = []
    value: Any = keys
    for step in error["loc"]:
        if isinstance(value, dict) and step in value:
            names.append(str(step))
        elif not (isinstance(value, list) and isinstance(step, int)):
            continue
        path.append(str(step))
        value = value[step]
    last = [str(error["loc"][-1])] if error["type"] == "missing" or not names else []
    return path + last, names + last


def _shown(value: object) -> str:
    """Lists and mappings are not echoed: they can be long, and can hold a URL with a password."""
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value)}"
    if isinstance(value, str | int | float):
        return redact(repr(value))[:80]
    return "null" if value is None else f"a Python {type(value).__name__}"


def _suggest_key(holder: str, key: str) -> str:
    if key in (*Job.model_fields, "models"):
        return "It belongs at the top level, not indented."
    homes = [name for name, section in _HOLDERS.items() if key in section.model_fields]
    if homes := [name for name in homes if name in SECTIONS or name.startswith(holder)]:
        return f"It belongs under {' or '.join(map(repr, homes[::-1]))}, indented."
    return hints.about_key(key) or nearest(
        key, [*_HOLDERS.get(holder, Job).model_fields, *["models"] * (not holder)]
    )
