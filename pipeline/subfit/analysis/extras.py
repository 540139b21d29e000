"""The results that need one more pass over the data. All that a job asks for share that pass."""

from typing import Any

from subfit.analysis.calibration import calibration
from subfit.analysis.effects import effects
from subfit.analysis.equal_slopes import equal_slopes
from subfit.analysis.influence import influence
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps, together
from subfit.job.schema import Job


def compute_extras(job: Job, fit: Fit) -> Steps[dict[str, Any]]:
    """Fields of the result, by name."""
    extras: dict[str, Steps[Any]] = {
        "effects": effects(fit, job.inference.level),
        "equal_slopes": equal_slopes(fit),
        "influence": influence(fit),
        "calibration": calibration(fit),
    }
    names = list(dict.fromkeys(job.inference.extras))
    return dict(zip(names, (yield from together([extras[name] for name in names])), strict=True))
