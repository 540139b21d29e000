"""What the categories that the data declare mean for a job."""

from dataclasses import replace

from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.variables import Variables
from subfit.design.formula.terms import Order
from subfit.job.planning import read_variables
from subfit.job.schema import Job
from subfit_io.filter.syntax import time_columns
from subfit_io.inventory import Notice
from subfit_io.source import Source


def with_declared_factors(job: Job, source: Source) -> Job:
    """The job with each predictor that the data declare as categories among its factors.

    Text is a factor anyway. The others go in the job so that its result can read them in any new data.
    """
    declared = [name for name in source.categorical if source.schema.get(name) in ("number", "boolean")]
    if not declared:
        return job
    parts = read_variables(job, source.schema, source.unusable, time_columns(source)).formula.parts
    alone = {part.name for part in parts if part.name == part.expression}
    return job.replace(
        "model", factors={name: None for name in declared if name in alone} | job.model.factors
    )


def lost_orders(job: Job, source: Source, variables: Variables, counts: LevelCounts) -> tuple[Notice, ...]:
    """A warning for each column that had an order and was sorted, unless the job says what comes first."""
    model, notices = job.model, []
    for name in filter(source.categorical.__contains__, counts.columns):
        declared, is_response = source.categorical[name], name == counts.response
        # Unordered numbers are nearly always in ascending order, and files may differ on unordered text.
        had_order = declared.ordered or (not declared.listed and source.schema[name] == "text")
        settled = (model.levels or model.reference) if is_response else model.factors.get(name)
        spelt_out = replace(variables.labelled[name].order, ranked=False) != Order()
        if had_order and settled is None and not spelt_out and not counts.declared_order(name, declared):
            key = "model.levels" if is_response else "its base level in model.factors"
            message = (
                f"Column {name!r} is marked as categories, but the files do not keep their order or do not "
                f"agree on it, so they were sorted. If that is wrong, set {key}."
            )
            notices.append(("order_lost", message))
    return tuple(notices)
