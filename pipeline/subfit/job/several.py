"""A job with `models`, as one complete job for each of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from subfit.job.schema import SECTION_OF, Job
from subfit.limits import MAX_FITS
from subfit_io.errors import JobError, SubfitError

OWN_SECTIONS = "model", "estimator", "inference"
"""Those in whose keys the models may differ."""


@dataclass(frozen=True)
class Entry:
    """One of a job's models. The only one of a job without `models` has no name."""

    name: str | None
    job: Job
    own: frozenset[str] = frozenset()
    """The keys that it sets itself."""


def parse_entries(keys: Mapping[str, Any], parse: Callable[[Mapping[str, Any]], Job]) -> list[Entry]:
    shared, models = {key: value for key, value in keys.items() if key != "models"}, keys.get("models")
    if models is None:
        entries = [Entry(None, parse(shared))]
    elif not (isinstance(models, Mapping) and 0 < len(models) <= MAX_FITS):
        raise JobError(
            f"models should give from 1 to {MAX_FITS:,} names, each with a formula or with keys, as in "
            "{small: y ~ a, large: y ~ a + b}.",
            ("models",),
        )
    else:
        entries = [_entry(shared, str(name), own, parse) for name, own in models.items()]
        if len({entry.name for entry in entries}) < len(entries):
            raise JobError("Two models have the same name, as text. Rename one.", ("models",))
    for entry in entries:
        if is_set(entries) and entry.job.estimator.save_sample:
            with citing(entry.name, entry.own):
                message = "estimator.save_sample is one fit's file, so it cannot go with models or by."
                raise JobError(f"{message} Fit that one alone.", ("estimator", "save_sample"))
    return entries


def is_set(entries: list[Entry]) -> bool:
    return entries[0].name is not None or entries[0].job.model.by is not None


@contextmanager
def citing(name: str | None, own: frozenset[str]) -> Iterator[None]:
    """Say which model is at fault, and point to its own key if it has that one."""
    try:
        yield
    except SubfitError as error:
        if name is not None and error.key[:1] in ((), *zip(OWN_SECTIONS)):
            error.args = (f"In the model {name!r}: {error}",)
            if own.intersection(error.key[1:2]) or error.key[1:] in ((), ("formula",)):
                error.key = "models", name, *error.key[1:]
        raise


def _entry(
    shared: Mapping[str, Any], name: str, own: object, parse: Callable[[Mapping[str, Any]], Job]
) -> Entry:
    own, keys = {"formula": own} if isinstance(own, str) else {} if own is None else own, dict(shared)
    if not isinstance(own, Mapping):
        raise JobError(f"The model {name!r} should be a formula, or hold keys of `model`.", ("models", name))
    for key, value in own.items():
        section = SECTION_OF.get(key, "model")
        if section not in OWN_SECTIONS or key in ("by", "output"):
            message = (
                f"The model {name!r} cannot have its own {key}, which all the models share. Set it once."
            )
            raise JobError(message, ("models", name, key))
        if isinstance(held := keys.get(section) or {}, Mapping):
            keys[section] = {**held, key: value}
    with citing(name, frozenset(own)):
        return Entry(name, parse(keys), frozenset(own))
