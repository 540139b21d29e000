"""The fits of a set, as far as a scan of the levels decides them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from subfit.arrays import Label
from subfit.design.encoding.absence import absent_labels, design_within
from subfit.design.encoding.design import Design
from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.variables import Variables
from subfit.design.labels import match_label
from subfit.engine import Scan, Scanned, counting, scan_levels, settle_levels
from subfit.estimators.problem import Company
from subfit.execution.driver import Steps, read
from subfit.execution.passes import Passes
from subfit.job.errors import choose_errors
from subfit.job.planning import build_model, choose_settings, rows_for_each
from subfit.job.schema import Job
from subfit.numerics.model import Model
from subfit.sets.census import count_by_group, require_room
from subfit_io.errors import DataError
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
    census = yield from count_by_group(source, variables, by, labels, complete)
    overall, design = settle_levels(job, source, variables, census.overall)
    model, strata = build_model(job, design), None
    require_room(len(labels), len(labels) * model.size**2)
    if job.inference.strata:
        from subfit.estimators.clusters.strata import count_units

        strata = yield from count_units(passes, choose_errors(job), variables.weights)
    company = Company(fits, overall.rows, rows_for_each(model, census.rows.tolist()), strata)
    job = job.replace("model", by=None, **model.family.decided(design.classes))
    members = []
    for number, label in enumerate(labels):
        counts = census.of(number)
        alone = _answerable(job, design, counts).replace(
            "data", filter=both(job.data.filter, equals(by, label))
        )
        scan = partial(_scan_group, job, source, design, census.faults.get(number, counts), complete)
        members.append(Member(alone, label, model, counts.rows, scan, company))
    return members


def _answerable(job: Job, common: Design, counts: LevelCounts) -> Job:
    """Without the questions about levels and classes that a group lacks, which would cost it its fit."""
    absent, extras, margins = absent_labels(common, counts), job.inference.extras, []
    if not absent or not (extras or job.inference.margins):
        return job
    if counts.response and len(counts.columns[counts.response]) == 2 < len(common.classes):
        extras = [name for name in extras if name != "equal_slopes"]
    for request in job.inference.margins:
        at = {
            name: [
                v for v in values if match_label(v, common.labels.get(name, ())) not in absent.get(name, ())
            ]
            for name, values in request.at.items()
        }
        margins += [request.model_copy(update={"at": at})] * all(at.values())
    return job.replace("inference", extras=extras, margins=margins)


def _scan_group(
    job: Job, source: Source, common: Design, counts: LevelCounts | DataError, final: bool, complete: bool
) -> Steps[Scanned]:
    if isinstance(counts, DataError):
        raise counts
    if complete and not final:
        counts = replace((yield from read(counting(source, common.variables, True))), summaries={})
    design = design_within(common, counts)
    if design.classes != common.classes:
        _require_comparable(job, common.classes, design.classes)
    return counts, design


def _require_comparable(job: Job, common: Sequence[Label], own: Sequence[Label]) -> None:
    """Refuse a group whose coefficients would not mean what the others' do."""
    spec, lacks = job.model, "This group has no usable row of the class"
    if spec.reference is not None and (label := match_label(spec.reference, common)) not in own:
        message = f"{lacks} {label!r}, the reference. Choose one that every group has, in model.reference."
        raise DataError(message, ("model", "reference"))
    if spec.likelihood.compares_neighbours:
        between = common[common.index(own[0]) : common.index(own[-1])]
        for label in (each for each in between if each not in own):
            raise DataError(
                f"{lacks} {label!r}, and this family compares each class with the next. Merge that class "
                "with a neighbour, or use a family that does not, such as cumulative.",
                ("model", "family"),
            )
