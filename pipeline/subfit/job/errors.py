"""The kind of standard error that a job asks for."""

from subfit.inference.errors import Clustering, Errors, Robust, Survey
from subfit.job.schema import Job


def choose_errors(job: Job) -> Errors:
    asked = job.inference
    clustering = Clustering(tuple(asked.clusters), asked.strata) if asked.design_columns else None
    if job.model.sampling_weights:
        return Survey(clustering)
    return Robust() if asked.errors == "robust" and not clustering else Errors(clustering)
