"""The failures that users see. Each message names the cause and what to try."""


class SubfitError(Exception):
    """Base of every failure that subfit reports on purpose."""

    exit_status = 2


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
