"""Whether one location is or touches another, however the two are spelt."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from glob import iglob
from pathlib import Path

from subfit_io.storage.location import WILDCARD, is_url, join, lineage, resolve

_SAME_STORE = {"https": "http", "abfss": "abfs", "az": "abfs"}


def is_one_of(location: str, others: Iterable[str]) -> bool:
    """Whether these canonical locations include this one, under any name."""
    return _identity(location) in map(_identity, others)


def is_among(location: str, sources: Iterable[str]) -> bool:
    """Whether writing there would replace or join one of these files, folders or globs.

    What a link among their files leads to counts too.
    """
    spellings = {location, real(location)}
    above = [(_identity(folder), names) for each in spellings for folder, names in lineage(each)]
    for source in (each for given in sources for each in (given, *_links(given))):
        for folder, pattern in lineage(source):
            # A name such as [old] may be a folder's own, or a glob.
            identity = _identity(folder)
            if any(place == identity and matches(names, pattern) for place, names in above):
                return True
            if not WILDCARD.search(folder):
                break
    return False


def _links(source: str) -> Iterator[str]:
    """Where the links in a local folder or glob lead. One that is hidden leads to no data."""
    if is_url(source):
        return
    pending = [source] if os.path.lexists(source) else list(iglob(source, recursive=True))  # noqa: PTH207
    seen = set()
    while pending:
        path = pending.pop()
        if (target := real(path)) in seen:
            continue
        seen.add(target)
        if target != path:
            yield target
        with suppress(OSError), os.scandir(target) as entries:  # it may be a file
            pending += (e.path for e in entries if e.name[0] != "." and (e.is_symlink() or e.is_dir()))


def repeats(files: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of these files that are one, by way of `..` or of a link from one to the other.

    Two links to a file elsewhere are two files: that is how DVC and git-annex keep equal contents.
    """
    real_folder = cache(real)
    places: dict[str, str] = {}
    for file in files:
        folder, _, name = file.rpartition("/")
        if (place := join(real_folder(f"{folder}/"), name)) in places:
            yield places[place], file
        places[place] = file
    for file in filter(os.path.islink, places.values()):
        if (target := real(file)) in places:
            yield places[target], file


def matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches a file, or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(matches(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return bool(names) and fnmatch(names[0], pattern[0]) and matches(names[1:], pattern[1:])


def real(location: str) -> str:
    """The location with no link, `..` or doubled slash in it."""
    if not is_url(location):
        return resolve(os.path.realpath(location), Path.cwd())
    scheme, _, rest = location.partition("://")
    host, _, key = rest.partition("/")
    return f"{scheme}://{host}{posixpath.normpath('/' + key.lstrip('/'))}"


def _identity(location: str) -> object:
    """The disk's own number for what exists, which sees through hard links, mounts and letter case."""
    if is_url(location):
        scheme, _, host, key = real(location).split("/", 3)
        return _SAME_STORE.get(scheme[:-1], scheme[:-1]), host.lower(), key
    with suppress(OSError):
        if (status := Path(location).stat()).st_ino:  # some network drives number nothing
            return status.st_dev, status.st_ino
    return os.path.normcase(real(location))
