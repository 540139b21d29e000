"""The fits of a set, as far as a scan of the levels decides them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from subfit.arrays import Label
from subfit.design.encoding.absence import design_within
from subfit.design.encoding.design import Design
from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.variables import Variables
from subfit.engine import Scan, Scanned, counting, scan_levels, settle_levels
from subfit.estimators.problem import Company
from subfit.execution.driver import Steps, read
from subfit.execution.passes import Passes
from subfit.job.errors import choose_errors
from subfit.job.planning import build_model, choose_settings, rows_for_each
from subfit.job.schema import Job
from subfit.numerics.model import Model
from subfit.sets.census import count_by_group
from subfit_io.filter.syntax import both, equals
from subfit_io.source import Source

MATRICES = 40
"""The d x d sums that a fit may have in memory at once."""


@dataclass(frozen=True)
class Member:
    job: Job
    """That of a group has its label in the filter, in place of `by`."""
    group: Label | None
    model: Model
    """For a group, that of all the groups' levels and classes."""
    rows: int
    scan: Scan
    company: Company

    @property
    def holds(self) -> int:
        """About how many numbers it keeps between passes."""
        settings = choose_settings(self.job, self.model, self.rows, self.company)
        kept = min(self.rows, settings.sample_size + settings.pilot_size)
        return kept * (self.model.matrix.stored_width + 4) + MATRICES * self.model.size**2


def of_all_rows(job: Job, variables: Variables, passes: Passes, fits: int) -> Steps[list[Member]]:
    scanned = counts, design = yield from scan_levels(job, passes.source, variables, False)

    def scan(complete: bool) -> Steps[Scanned]:
        return (yield from scan_levels(job, passes.source, variables, True)) if complete else scanned

    return [Member(job, None, build_model(job, design), counts.rows, scan, Company(fits))]


def of_groups(
    job: Job, variables: Variables, passes: Passes, fits: int, labels: Sequence[Label], *, complete: bool
) -> Steps[list[Member]]:
    source, by = passes.source, str(job.model.by)
    overall, own = yield from count_by_group(source, variables, by, complete)
    overall, design = settle_levels(job, source, variables, overall)
    model, strata = build_model(job, design), None
    if job.inference.strata:
        from subfit.estimators.clusters.strata import count_units

        strata = yield from count_units(passes, choose_errors(job), variables.weights)
    company = Company(fits, overall.rows, rows_for_each(model, [each.rows for each in own.values()]), strata)
    job = job.replace("model", by=None, **model.family.decided(design.classes))
    members = []
    for label in labels:
        counts = own.get(label, LevelCounts(0, {}))
        alone = job.replace("data", filter=both(job.data.filter, equals(by, label)))
        scan = partial(_scan_group, source, design, counts, complete)
        members.append(Member(alone, label, model, counts.rows, scan, company))
    return members


def _scan_group(
    source: Source, common: Design, counts: LevelCounts, final: bool, complete: bool
) -> Steps[Scanned]:
    if complete and not final:
        counts = replace((yield from read(counting(source, common.variables, True))), summaries={})
    return counts, design_within(common, counts)
