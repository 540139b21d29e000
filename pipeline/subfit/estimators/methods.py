"""The registry of methods, and the steps from a model to its fit."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import cast

from subfit.design.encoding.levels import LevelCounts
from subfit.estimators.completion import complete
from subfit.estimators.fit import Fit, FromStart
from subfit.estimators.pilot import fit_pilot, prepare
from subfit.estimators.problem import IllConditioned, Problem, Settings
from subfit.execution.driver import Steps
from subfit.execution.passes import Passes
from subfit.numerics.conditioning import imprecision
from subfit.numerics.model import Model

Search = Callable[[Problem, FromStart], Steps[Fit]]

MOST_RESTARTS = 3
"""In better working columns. One nearly always serves."""


@dataclass(frozen=True)
class Estimator:
    function: str
    """A `FromStart`, by name, so that a fit imports only its own."""
    description: str
    """A template over the job's `estimator` keys."""


METHODS: dict[str, Estimator] = {
    "corrected": Estimator(
        "corrected.estimator:corrected",
        "subsample, and correct to the full-data answer (exact on small data)",
    ),
    "two_step": Estimator("two_step.estimator:two_step", "a {sampling} subsample, chosen by {criterion}"),
    "exact": Estimator("exact:exact", "Newton's method on all rows"),
}


def estimate(passes: Passes, model: Model, counts: LevelCounts, settings: Settings) -> Steps[Fit]:
    fitting = _maximize(passes, model, counts, settings)
    if settings.errors.clustering is None:
        return fitting
    from subfit.estimators.clusters.step import with_clustered_errors

    return with_clustered_errors(
        fitting, model, small=passes.sizes.sum() <= max(settings.sample_size, settings.pilot_size)
    )


def _maximize(passes: Passes, model: Model, counts: LevelCounts, settings: Settings) -> Steps[Fit]:
    """Draw a pilot, start from it in the family's own way, and go on by the chosen method."""
    method, columns = cast(FromStart, _load(METHODS[settings.method].function)), None
    search = _climb if model.family.search is None else cast(Search, _load(model.family.search))
    restarts = MOST_RESTARTS
    while True:
        try:
            problem = yield from prepare(passes, model, counts, settings, columns)
            return (yield from complete((yield from search(problem, method))))
        except IllConditioned as better:
            if not restarts:
                raise imprecision(better.matrix, better.column) from None
            columns, restarts = better.matrix, restarts - 1


def _climb(problem: Problem, method: FromStart) -> Steps[Fit]:
    return method(problem, fit_pilot(problem))


def _load(name: str) -> object:
    module, function = name.split(":")
    return getattr(import_module(f"subfit.estimators.{module}"), function)
