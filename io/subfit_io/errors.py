"""The failures that users see. Each message names the cause and what to try."""

from collections.abc import Iterator
from contextlib import contextmanager


class SubfitError(Exception):
    """Base of every failure that subfit reports on purpose."""

    exit_status = 2

    def __init__(self, message: str, key: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.key = key
        """The job's key that is at fault, such as ("model", "formula"). A job file turns it into a line."""


@contextmanager
def about(*key: str) -> Iterator[None]:
    """Give this key to the failures of a block or function, unless they already have one."""
    try:
        yield
    except SubfitError as error:
        error.key = error.key or key
        raise


class JobError(SubfitError):
    """The job is wrong, whatever the data hold."""


class DataError(SubfitError):
    """The data cannot be read, or do not suit the job."""


class FitError(SubfitError):
    """The job and the data are sound, but the model has no valid fit."""

    exit_status = 3


class NetworkError(SubfitError):
    """A store or a cluster failed in a way that is worth a retry."""

    exit_status = 4


class SubfitWarning(UserWarning):
    """The category in which a fit's warnings are issued, besides being kept in its result."""
