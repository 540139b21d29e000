"""Locations, kept as text: a local path or a URL."""

import re
from pathlib import Path

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A password may hold slashes, so only a port tells `host:8000/a@b` from `key:se/cret@bucket`.
_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:(?!\d+/)\S*@")
_QUERY = re.compile(r"(://\S*?)\?[\w.%-]+=[^\s'\"]*")


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def resolve(location: str | Path, base: Path) -> str:
    """A path made absolute against `base`, with `~` expanded. A URL stays as it is."""
    text = str(location)
    return text if is_url(text) else str(base.absolute() / Path(text).expanduser())


def redact(location: str | Path) -> str:
    """The text without the password or query of any URL in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", str(location)))
