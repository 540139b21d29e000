"""The estimators. Each is a short recipe of passes over the data and solves in memory."""

from typing import Literal

from subfit_io.errors import FitError

Criterion = Literal["uniform", "mv", "mvc", "mv_beta", "fmv_rs", "fmv_rp"]


class NoMaximumError(FitError):
    """The climb from one start found no valid maximum. For a mixture, another start still may."""
