"""From nested keys and values to a complete `Job`, or to one error that says which key is wrong."""

import os
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from subfit.families import FAMILIES
from subfit.families.base import Required
from subfit.job.messages import explain, unknown_keyword
from subfit.job.protection import data_paths, overwrite_risk
from subfit.job.schema import METHOD_KEYS, SECTION_OF, SECTIONS, Job, Key
from subfit.limits import MAX_JOB_DEPTH
from subfit_io.errors import JobError
from subfit_io.storage.location import resolve
from subfit_io.storage.overlap import is_one_of


def parse_job(
    keys: Mapping[str, Any],
    *,
    file: Path | None = None,
    overridden: Collection[Key] = (),
    in_memory: bool = False,
) -> Job:
    """Validate a job and fill in its defaults.

    Paths start from the folder of the `file` that they were written in, or else from the working directory,
    as those under an `overridden` key do.
    """
    job = _validated(_plain(keys))
    if job.data.path is None and not in_memory:
        raise _bad("path", "is required: the Parquet, CSV or Zarr data to fit.")
    job = _resolve_paths(_complete(job), file, overridden)
    _protect_inputs(job, file)
    return job.replace("data", path=None) if in_memory else job


def with_csv(job: Job, csv: object) -> Job:
    """With these keys of `data.csv` in place of its own."""
    plain = job.model_dump()
    plain["data"]["csv"] = _plain(job.data.options()["csv"] | dict(csv) if isinstance(csv, Mapping) else csv)
    return _validated(plain)


def _validated(plain: dict[str, Any]) -> Job:
    try:
        return Job.model_validate(plain)
    except ValidationError as invalid:
        raise explain(invalid.errors(), plain) from None


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Put each key of `subfit.fit` in its section."""
    keys: dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in flat.items():
        if key == "output":
            keys[key] = value
        elif key in SECTION_OF:
            keys[SECTION_OF[key]][key] = value
        else:
            raise unknown_keyword(key)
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


def _path(key: str) -> Key:
    return (SECTION_OF[key], key) if key in SECTION_OF else (key,)


def _bad(key: str, complaint: str, *within: str) -> JobError:
    return JobError(f"{'.'.join(_path(key))} {complaint}", (*_path(key), *within))


def _complete(job: Job) -> Job:
    """Refuse keys that contradict each other, and fill in the defaults that depend on other keys."""
    model, families = job.model, {name: each.keys for name, each in FAMILIES.items()}
    job = _with_defaults(job, "family", model.family, families)
    if model.counts_successes and "trials" not in families[model.family]:
        raise _bad("formula", "has cbind(successes, failures) as its response, which needs family binomial.")
    for key in families[model.family].keys() - model.likelihood.keys.keys():
        if getattr(model, key) is not None:
            raise _bad(key, "does not apply to a response that counts successes. Remove it.")
    job = _with_defaults(job, "method", job.estimator.method, METHOD_KEYS)
    if model.link:  # the family refuses one that it lacks, and need not wait for the data
        FAMILIES[model.family].build(dict(job.model) | {"reference": None}, 2)
    for key, values in (("levels", model.levels), ("components", model.components)):
        _require_distinct(key, values if isinstance(values, list) else ())
    for number, margins in enumerate(job.inference.margins):
        _require_distinct("margins", [*margins.at, *margins.by], str(number))
    if "equal_slopes" in job.inference.extras and not FAMILIES[model.family].ordered:
        ordinal = ", ".join(name for name, each in FAMILIES.items() if each.ordered)
        raise _bad("extras", f"has equal_slopes, which needs an ordinal family: {ordinal}.")
    if model.sampling_weights and model.frequency_weights:
        raise _bad("sampling_weights", "cannot be combined with frequency_weights. Keep one.")
    return _with_errors(job)


def _require_distinct(key: str, values: Iterable[object], *within: str) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise _bad(key, f"lists {value!r} twice. Keep one.", *within)
        seen.add(value)


def _with_errors(job: Job) -> Job:
    """A survey's design, and clusters, rule out the errors of a model for independent rows."""
    inference = job.inference
    clusters, strata = inference.clusters, inference.strata
    _require_distinct("clusters", clusters)
    if len(clusters) > 2:
        raise _bad("clusters", f"has {len(clusters):,} columns. Give one, or two for two-way clustering.")
    if strata and len(clusters) > 1:
        raise _bad("clusters", "can have only one column when there are strata: the primary sampling units.")
    if strata in clusters:
        raise _bad("strata", f"and clusters both name {strata!r}. Clusters are the units within a stratum.")
    causes = {"sampling_weights": job.model.sampling_weights, "clusters": clusters, "strata": strata}
    cause = next((key for key, value in causes.items() if value), None)
    if cause and inference.errors == "model" and "errors" in inference.model_fields_set:
        raise _bad("errors", f"must be robust when there are {cause}. Remove it.")
    by_default = job.model.likelihood.robust and "errors" not in inference.model_fields_set
    return job.replace("inference", errors="robust") if cause or by_default else job


def _with_defaults(job: Job, setting: str, choice: str, keys_of: Mapping[str, Mapping[str, object]]) -> Job:
    """Fill in the keys of the chosen family or method. Refuse those of the rest."""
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


def _resolve_paths(job: Job, file: Path | None, overridden: Collection[Key]) -> Job:
    def resolved(key: str, where: str | list[str] | None) -> object:
        typed = _path(key) in overridden or _path(key)[:1] in overridden
        base = Path.cwd() if file is None or typed else file.absolute().parent
        return (
            [resolve(one, base) for one in where]
            if isinstance(where, list)
            else where and resolve(where, base)
        )

    job = job.replace("data", path=resolved("path", job.data.path))
    job = job.replace("estimator", save_sample=resolved("save_sample", job.estimator.save_sample))
    return job.model_copy(update={"output": resolved("output", job.output)})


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
