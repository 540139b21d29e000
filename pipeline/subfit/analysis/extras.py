"""The results that need one more pass over the data. All that a job asks for share that pass."""

from typing import Any

from subfit.analysis.calibration import calibration
from subfit.analysis.effects import prepare_effects, prepare_margins
from subfit.analysis.equal_slopes import equal_slopes
from subfit.analysis.influence import influence
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps, at_once, together
from subfit.job.schema import Job


def compute_extras(job: Job, fit: Fit) -> Steps[dict[str, Any]]:
    """Fields of the result, by name. Averages first find their groups, and of large data draw a sample."""
    preparations: dict[str, Steps[Steps[Any]]] = {
        "margins": prepare_margins(job, fit),
        "effects": prepare_effects(job, fit),
        "equal_slopes": at_once(equal_slopes(fit)),
        "influence": at_once(influence(fit)),
        "calibration": at_once(calibration(fit)),
    }
    names = [*dict.fromkeys(job.inference.extras), *["margins"] * bool(job.inference.margins)]
    prepared = yield from together([preparations[name] for name in names])
    return dict(zip(names, (yield from together(prepared)), strict=True))
