"""Check files against the markers that Databricks leaves beside them, in each folder that a job wrote to."""

import json
import re
from collections.abc import Collection, Iterable

from subfit_io.errors import DataError
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import for_each, open_file
from subfit_io.storage.location import is_url, join

_MARKER = re.compile(r"(?P<folder>(?:.*/)?)_(?P<state>started|committed)_(?P<job>(?:vacuum)?\d+)")
_PART = re.compile(r"(?P<folder>(?:.*/)?)[^/]*-tid-(?P<job>\d+)-[^/]*")


def is_marker(name: str) -> bool:
    return bool(_MARKER.fullmatch(name))


def refuse_uncommitted(folder: str, listed: Iterable[str], chosen: Collection[str]) -> None:
    """Refuse a file that a commit removed, or that its job did not commit. Names are paths below the folder.

    A file whose job has no marker is current, since `VACUUM` clears old markers away.
    """
    markers = [marker for marker in map(_MARKER.fullmatch, listed) if marker]
    if not markers:
        return
    used = {name[: name.rfind("/") + 1] for name in chosen}
    commits = [marker for marker in markers if marker["state"] == "committed" and marker["folder"] in used]
    records = for_each(_read_commit, [join(folder, commit[0]) for commit in commits], remote=is_url(folder))
    added: set[str] = set()
    removed: set[str] = set()
    for commit, (new, old) in zip(commits, records, strict=True):
        added.update(commit["folder"] + name for name in new)
        removed.update(commit["folder"] + name for name in old)
    jobs = {marker.group("folder", "job") for marker in markers}
    for name in chosen:
        part = _PART.fullmatch(name)
        if name in removed or (part and part.group("folder", "job") in jobs and name not in added):
            raise DataError(
                f"{join(folder, name)} was replaced or never committed, by the Databricks markers beside it. "
                "Let the writer finish, run VACUUM on the folder, or list the current files in data.path."
            )


def _read_commit(location: str) -> tuple[list[str], list[str]]:
    """The names of the files that it added, and of those that it removed."""
    with reporting(location), open_file(location)[0] as file:
        text = file.read()
    try:
        record = json.loads(text)
        return list(map(str, record["added"])), list(map(str, record["removed"]))
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{location} does not say which files Databricks committed. Let the writer finish, or list the "
            "current files in data.path."
        ) from None
