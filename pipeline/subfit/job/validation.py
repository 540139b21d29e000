"""From nested keys and values to a complete `Job`, or to one error that says which key is wrong."""

import os
import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from subfit.families import FAMILIES
from subfit.families.base import Required
from subfit.job.protection import data_paths, overwrite_risk
from subfit.job.schema import METHOD_KEYS, SECTION_OF, SECTIONS, Job
from subfit.limits import MAX_JOB_DEPTH
from subfit_io.errors import JobError
from subfit_io.names import nearest
from subfit_io.storage.location import redact, resolve
from subfit_io.storage.overlap import is_one_of


def parse_job(keys: Mapping[str, Any], *, file: Path | None = None, in_memory: bool = False) -> Job:
    """Validate a job and fill in its defaults. Paths are relative to `file`, or to the working directory."""
    try:
        job = Job.model_validate(_plain(keys))
    except ValidationError as invalid:
        raise _explain(invalid.errors()) from None
    if job.data.path is None and not in_memory:
        raise _bad("path", "is required: the Parquet or Zarr data to fit.")
    job = _resolve_paths(_complete(job), Path.cwd() if file is None else file.absolute().parent)
    _protect_inputs(job, file)
    return job.replace("data", path=None) if in_memory else job


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Put each key of `subfit.fit` in its section."""
    keys: dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in flat.items():
        if key == "output":
            keys[key] = value
        elif key in SECTION_OF:
            keys[SECTION_OF[key]][key] = value
        elif key in SECTIONS:
            raise JobError(f"subfit.fit takes the keys of {key!r} one by one, as in method='exact'.")
        else:
            raise JobError(f"Unknown key {key!r}. {nearest(key, [*SECTION_OF, 'output'])}")
    return keys


def _plain(value: Any, depth: int = 0) -> Any:
    """Paths, tuples, ranges and NumPy or pandas values as the built-in types that YAML would give."""
    if depth > MAX_JOB_DEPTH:
        raise JobError(f"The job is nested more than {MAX_JOB_DEPTH} levels deep, which is the limit.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        raise JobError("A set has no order, so a job cannot hold one. Use a list.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _bad(key: str, complaint: str) -> JobError:
    path = (SECTION_OF[key], key) if key in SECTION_OF else (key,)
    return JobError(f"{'.'.join(path)} {complaint}", path)


def _explain(errors: list[ErrorDetails]) -> JobError:
    # A misspelt key explains the missing one that comes with it. Of a union's members, the one that got
    # furthest into the value is the one the user meant.
    first = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    error = max((e for e in errors if e["loc"][:2] == first["loc"][:2]), key=lambda e: len(e["loc"]))
    path = tuple(map(str, error["loc"][:2]))
    name, given = ".".join(path), error["input"]
    match error["type"]:
        case "extra_forbidden" | "invalid_key":
            message = f"Unknown key {name!r}. {_suggest_key(*path)}"
        case "missing":
            message = f"{name} is required."
        case "model_type":
            message = f"{name} should hold keys, each on an indented line of its own, written `key: value`."
            message += f" {nearest('', SECTIONS[name].model_fields)}"
        case "literal_error":
            choices = re.findall(r"'(\w+)'", error["ctx"]["expected"])
            message = f"{name} cannot be {_shown(given)}. {nearest(str(given), choices)}"
        case "list_type":
            message = f"{name} should be a list in square brackets, like [a, b]; got {_shown(given)}."
        case "dict_type":
            message = f"{name} should hold pairs, like {{a: b, c: d}}; got {_shown(given)}."
        case _:
            rule = re.sub(r"^(Value error,|Input|String|List|Value) | after validation.*", "", error["msg"])
            message = f"{name} {rule}; got {_shown(given)}."
    return JobError(message, path)


def _shown(value: object) -> str:
    """Lists and mappings are not echoed: they can be long, and can hold a URL with a password."""
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value)}"
    return "null" if value is None else redact(repr(value))[:80]


def _suggest_key(*path: str) -> str:
    *section, key = path
    if key in SECTION_OF:
        return f"It belongs under {SECTION_OF[key]!r}, indented."
    if key in Job.model_fields:
        return "It belongs at the top level, not indented."
    return nearest(key, (SECTIONS[section[0]] if section else Job).model_fields)


def _complete(job: Job) -> Job:
    """Refuse keys that contradict each other, and fill in the defaults that depend on other keys."""
    model = job.model
    job = _with_defaults(job, "family", model.family, {name: each.keys for name, each in FAMILIES.items()})
    job = _with_defaults(job, "method", job.estimator.method, METHOD_KEYS)
    for key, values in (("levels", model.levels), ("components", model.components)):
        seen = set()
        for value in values if isinstance(values, list) else ():
            if value in seen:
                raise _bad(key, f"lists {value!r} twice.")
            seen.add(value)
    if "equal_slopes" in job.inference.extras and not FAMILIES[model.family].ordered:
        ordinal = ", ".join(name for name, each in FAMILIES.items() if each.ordered)
        raise _bad("extras", f"has equal_slopes, which needs an ordinal family: {ordinal}.")
    if model.sampling_weights is None:
        return job
    if model.frequency_weights is not None:
        raise _bad("sampling_weights", "cannot be combined with frequency_weights. Keep one.")
    if job.inference.errors == "model" and "errors" in job.inference.model_fields_set:
        raise _bad("errors", "must be robust when there are sampling_weights. Remove it.")
    return job.replace("inference", errors="robust")


def _with_defaults(job: Job, setting: str, choice: str, keys_of: Mapping[str, Mapping[str, object]]) -> Job:
    """Fill in the keys of the chosen family or method, and refuse those that belong only to others."""
    for key in dict.fromkeys(key for keys in keys_of.values() for key in keys):
        given, default = getattr(getattr(job, SECTION_OF[key]), key), keys_of[choice].get(key)
        if given is not None and key not in keys_of[choice]:
            owners = ", ".join(name for name, keys in keys_of.items() if key in keys)
            raise _bad(key, f"does not apply to {setting} {choice}, only to {owners}. Remove it.")
        if given is None and isinstance(default, Required):
            raise _bad(key, f"is required for {setting} {choice}: {default.meaning}.")
        if given is None:
            job = job.replace(SECTION_OF[key], **{key: copy(default)})
    return job


def _resolve_paths(job: Job, base: Path) -> Job:
    def resolved(where: str | list[str] | None) -> object:
        return (
            [resolve(one, base) for one in where]
            if isinstance(where, list)
            else where and resolve(where, base)
        )

    job = job.replace("data", path=resolved(job.data.path))
    job = job.replace("estimator", save_sample=resolved(job.estimator.save_sample))
    return job.model_copy(update={"output": resolved(job.output)})


def _protect_inputs(job: Job, file: Path | None) -> None:
    """Refuse an output that would replace the job, its data or its other output."""
    taken = {} if file is None else {resolve(file, Path.cwd()): "the job file"}
    for key, location in (("output", job.output), ("save_sample", job.estimator.save_sample)):
        if location is None:
            continue
        if risk := overwrite_risk(location, data_paths(job), parquet=key == "save_sample"):
            raise _bad(key, risk)
        for other, name in taken.items():
            if is_one_of(location, [other]):
                raise _bad(key, f"would overwrite {name}. Choose another path.")
        taken[location] = "the output"
