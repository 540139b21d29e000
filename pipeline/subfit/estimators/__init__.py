"""The estimators. Each is a short recipe of passes over the data and solves in memory."""

from typing import Literal

from subfit_io.errors import FitError

Method = Literal["corrected", "two_step", "exact"]
Fallback = Literal["small_data", "no_maximum", "stalled", "std_errors", "impossible_rows", "weak_maximum"]
Criterion = Literal["uniform", "mv", "mvc", "mv_beta", "fmv_rs", "fmv_rp"]


class NoMaximumError(FitError):
    """The climb from one start found no valid maximum. For a mixture, another start still may."""
