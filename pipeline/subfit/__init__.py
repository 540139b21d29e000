"""Multinomial, ordinal, count and mixture regression on files larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from subfit_io.errors import DataError, FitError, JobError, NetworkError, SubfitError, SubfitWarning

if TYPE_CHECKING:
    from subfit.api import check, fit, fit_many, load, run
    from subfit.results.comparison import compare
    from subfit.results.result import Result
    from subfit.results.results import Results
    from subfit.results.table import table
else:
    # Loaded on first use, so that `subfit --help` and a cluster's workers do not pay for them.
    _HOMES = {
        **dict.fromkeys(["check", "fit", "fit_many", "load", "run"], "api"),
        "Result": "results.result",
        "Results": "results.results",
        "compare": "results.comparison",
        "table": "results.table",
    }

    def __getattr__(name):
        if name in ("simulate", "sklearn"):
            return import_module(f"subfit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'subfit' has no attribute {name!r}")
        return getattr(import_module(f"subfit.{_HOMES[name]}"), name)

    def __dir__():
        return __all__


__version__ = "0.2.0"
__all__ = [
    "DataError",
    "FitError",
    "JobError",
    "NetworkError",
    "Result",
    "Results",
    "SubfitError",
    "SubfitWarning",
    "check",
    "compare",
    "fit",
    "fit_many",
    "load",
    "run",
    "table",
]
