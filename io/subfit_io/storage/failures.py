"""Say what went wrong when a store or a decoder fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from subfit_io.errors import DataError, NetworkError, SubfitError
from subfit_io.storage.location import is_url, redact

# Arrow reports every store's failures as a bare OSError, so only the text tells them apart.
_DENIED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES|PERMISSION_DENIED|status 40[013]")
_ABSENT = re.compile(r"NO_SUCH_(BUCKET|KEY)|RESOURCE_NOT_FOUND|[Bb]ucket .* not found")
_STORE = re.compile(r"AWS Error|google::cloud|Azure Error|HDFS")


@contextmanager
def reporting(location: str, action: str = "read") -> Iterator[None]:
    """Turn whatever a store or a decoder raises into one of our errors, naming the location."""
    try:
        yield
    except (SubfitError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, location, action) from error


@contextmanager
def needing(extra: str, reason: str) -> Iterator[None]:
    """Around the import of a package that comes with an extra."""
    try:
        yield
    except ImportError as error:
        package = str(error.name).partition(".")[0]
        raise DataError(
            f'{reason}, which needs the package {package}. Run pip install ".[{extra}]" in the clone.'
        ) from error


def _explained(error: BaseException, location: str, action: str) -> SubfitError:
    error = _true_cause(error)
    failed = f"Cannot {action} {location}"
    detail = redact(" ".join(str(error).split()) or type(error).__name__).rstrip(".")
    if is_absent(error) or _ABSENT.search(detail):
        return DataError(f"{failed}: it does not exist. Check the path.")
    if is_denied(error):
        advice = "the credentials in the environment" if is_url(location) else "its permissions"
        return DataError(f"{failed}: access is denied. Check {advice}.")
    if isinstance(error, ImportError):
        return DataError(f"{failed}: a package is missing. {detail}.")
    if is_url(location) and (
        isinstance(error, ConnectionError | TimeoutError)
        or getattr(error, "errno", None)
        or type(error).__module__.startswith(("aiohttp", "botocore", "aiobotocore", "fsspec"))
        or _STORE.search(detail)
    ):
        return NetworkError(f"{failed}: a request failed ({detail}). Check the connection and try again.")
    advice = "Check that it is whole and undamaged" if action == "read" else "Check the folder and its space"
    return DataError(f"{failed}: {detail}. {advice}.")


def unseen(location: str) -> DataError:
    """For data that were there when the job began."""
    return DataError(
        f"A worker cannot see {location}. If it has not been removed, put the data where every worker "
        "finds them under the same path, such as a shared disk or an object store."
    )


def changed(location: str) -> DataError:
    return DataError(f"{location} changed while it was being read. Run again when nothing is writing to it.")


def is_absent(error: BaseException) -> bool:
    """Whether nothing is there, as against a request that failed."""
    cause = _true_cause(error)
    return isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404


def is_denied(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or getattr(error, "status", None) in (401, 403)
        or "Credential" in type(error).__name__
        or _DENIED.search(str(error)) is not None
    )


def _true_cause(error: BaseException) -> BaseException:
    """fsspec calls any failed HTTP request a missing file, and keeps the truth as the cause."""
    cause = error.__cause__
    request = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    return cause if cause and request and isinstance(error, FileNotFoundError) else error
