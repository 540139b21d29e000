"""One replication: a data set, its pilot and its rows' sizes, shared by every subsample drawn from it.

These are the steps of `subfit.fit`, less its checks on far-out rows and on crossing curves, which are
not the papers'. Sharing them saves most of the time.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.engine import open_data, read_job, scan_levels
from subfit.estimators import Criterion
from subfit.estimators.corrected.assessment import assess_round
from subfit.estimators.corrected.rounds import first_round, next_round
from subfit.estimators.mixture.search import search_sizes
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.pilot import fit_pilot, prepare
from subfit.estimators.two_step.criteria import InverseInformation, criterion_matrix, row_sizes
from subfit.estimators.two_step.estimator import estimate
from subfit.estimators.two_step.schemes import Poisson, Replacement
from subfit.execution.driver import drive
from subfit.execution.passes import Passes
from subfit.execution.progress import silent
from subfit.execution.schedulers import Scheduler
from subfit.job.planning import build_model, choose_settings
from subfit.job.validation import nest, parse_job
from subfit_io.errors import FitError

PROJECTION_DIM = 10


@dataclass(frozen=True)
class Outcome:
    estimate: Floats
    variance: Floats


class Trial:
    """Each method returns None for a fit that failed."""

    def __init__(self, table: pa.Table, keys: dict[str, Any], scheduler: Scheduler) -> None:
        job = parse_job(nest({**keys, "method": "two_step", "sample_size": 1}), in_memory=True)
        with open_data([job], table, silent) as source:  # a table needs no closing
            job, variables = read_job(job, source)
            self._drive = partial(drive, passes := Passes(source, variables.columns, scheduler, silent))
        counts, design = self._drive(scan_levels(job, source, variables, complete=False))
        model = build_model(job, design)
        problem = self._drive(prepare(passes, model, counts, choose_settings(job, model, counts.rows)))
        if model.family.search is None:
            self.problem, self.start = problem, fit_pilot(problem)
        else:
            maximum = search_sizes(SearchSpace.of(problem), [model.family.regressions])[0].maxima[0]
            self.problem, self.start = maximum.problem, maximum.solution
        self._information = InverseInformation(self.problem, self.start.theta)
        self._sizes: dict[Criterion, Floats] = {}

    @cached_property
    def _rows(self) -> tuple[Rows, Floats]:
        rows = Rows.join(self._drive(self.problem.read("loading", lambda rows: [rows]))[0])
        return rows, self.problem.model.derivatives(self.start.theta, rows).score

    def two_step(
        self, criterion: Criterion, size: int, uniform_share: float = 0.2, *, replacement: bool = False
    ) -> Outcome | None:
        problem, (rows, score) = self.problem, self._rows
        if criterion not in self._sizes:
            matrix = self._drive(criterion_matrix(criterion, self._information, PROJECTION_DIM))
            tiles = (slice(start, start + 4096) for start in range(0, len(rows), 4096))
            self._sizes[criterion] = np.concatenate(
                [row_sizes(problem.model, matrix, score[:, tile], rows[tile]) for tile in tiles]
            )
        scored = self._sizes[criterion]
        scheme: Any = (Replacement if replacement else Poisson)(
            size, len(rows), uniform_share, problem.settings.seed
        )
        drawn = scheme.close(scheme.collect(rows, scored), problem.pilot, scored[problem.pilot.rows.position])
        try:
            found = self._drive(estimate(problem, drawn, self.start.theta))
        except FitError:
            return None
        variance = found.inference.covariance.diagonal() + found.subsampling_variance
        return Outcome(found.inference.estimate, variance) if found.solution.curvature.regular else None

    def corrected(self, size: int) -> Outcome | None:
        """Stopped after the three passes that `mv` takes: the same pilot, then two rounds."""
        settings = self.problem.settings
        settings = replace(settings, sample_size=size, tolerance=np.inf)
        problem = replace(self.problem, settings=settings)
        state = self._drive(next_round(self._drive(first_round(problem, self.start))))
        assessment = self._drive(assess_round(state))[1]
        if assessment is None:
            return None
        return Outcome(
            assessment.inference.estimate,
            assessment.inference.covariance.diagonal() + assessment.variances(assessment.noise),
        )
