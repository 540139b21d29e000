"""The kind of standard error that a job asks for."""

from subfit.inference.errors import Errors, Robust, Survey
from subfit.job.schema import Job


def choose_errors(job: Job) -> Errors:
    if job.model.sampling_weights:
        return Survey()
    return Robust() if job.inference.errors == "robust" else Errors()
