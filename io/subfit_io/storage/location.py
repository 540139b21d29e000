"""Locations, kept as text in one canonical form: an absolute path with forward slashes, or a URL."""

import os
import re
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import unquote

from subfit_io.errors import DataError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_CHAINED = re.compile(r"(?:\w+::)+[A-Za-z][A-Za-z0-9+.-]+://")
_SYNONYMS = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
# Hadoop writes file:/path, and fsspec takes local:// for file://.
_FILE_URL = re.compile(r"(?:file|local):(?://(?P<host>[^/\\]*)|(?=/))(?P<path>.*)", re.I | re.S)
_DRIVE = re.compile(r"^[/\\]*([A-Za-z])[:|](?=[/\\]|$)")
_LONG_PATH = re.compile(r"^[/\\]{2}\?[/\\](?:UNC(?P<share>[/\\]))?", re.I)
# A password may hold slashes, so only a port tells `host:8000/a@b` from `key:se/cret@bucket`.
_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:(?!\d+/)\S*@")
_QUERY = re.compile(r"(://\S*?)\?[\w.%-]+=[^\s'\"]*")

WILDCARD = re.compile(r"[*?\[]")


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def is_web(location: str) -> bool:
    """The web has files, but no folders to list."""
    return location.startswith(("http://", "https://"))


def resolve(location: str | os.PathLike[str], base: PurePath) -> str:
    """The canonical form. A relative path starts from `base`, whose class says if this is Windows."""
    text, windows = os.fspath(location), isinstance(base, PureWindowsPath)
    if _CHAINED.match(text):  # which would pass for a local folder's name
        raise DataError(f"{redact(text)} is one of fsspec's chained URLs. Give only the part after '::'.")
    if file_url := _FILE_URL.fullmatch(text):
        text = _path_of(file_url, windows)
    elif url := _SCHEME.match(text):
        scheme = url[1].lower()
        return _SYNONYMS.get(scheme, scheme) + text[len(scheme) :]
    if windows:
        text = _LONG_PATH.sub(lambda prefix: "//" if prefix["share"] else "", text)
        text = _DRIVE.sub(lambda drive: f"{drive[1].upper()}:", text)
    return (base / os.path.expanduser(text)).as_posix()  # noqa: PTH111 (a pure path cannot)


def _path_of(url: re.Match[str], windows: bool) -> str:
    host, path = url["host"] or "", unquote(url["path"], errors="surrogateescape")
    if host.lower() in ("", "localhost"):
        return path
    if not windows:
        raise DataError(f"{redact(url[0])} names the host {host!r}. Write file:///path, with three slashes.")
    return f"//{host}{path}"


def address(location: str | os.PathLike[str]) -> str:
    """The canonical form of something that is about to be opened, which must be free of credentials."""
    text = resolve(location, Path.cwd())
    if is_url(text) and redact(text) != text:
        raise DataError(
            f"The URL of {redact(text)} holds a password or a query. Leave it out, and give credentials and "
            "endpoint in the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL)."
        )
    return text


def lineage(location: str) -> list[tuple[str, list[str]]]:
    """A canonical location and each folder above it, with the names that lead from there back down."""
    root = re.match(r"[^/]+://[^/]*|//[^/]+/[^/]+|[^/]*", location)
    assert root is not None
    names = [name for name in location[root.end() :].split("/") if name]
    return [(f"{root[0]}/{'/'.join(names[:n])}", names[n:]) for n in range(len(names), -1, -1)]


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def redact(location: str | Path) -> str:
    """The text without the password or query of any URL in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", str(location)))
