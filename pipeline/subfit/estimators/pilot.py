"""The pilot: a first sample, from which the columns are conditioned and the first anchor is fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators.identification import stored_precision
from subfit.estimators.offsets import require_logged
from subfit.estimators.problem import Problem, Settings
from subfit.estimators.reading import over_batches, over_rows
from subfit.estimators.rivals import best_rival
from subfit.estimators.starts import null_start
from subfit.execution.driver import Steps, read
from subfit.execution.passes import Passes
from subfit.limits import MAX_OUTLIER, MAX_WEIGHT
from subfit.numerics.conditioning import orthogonalize
from subfit.numerics.geometry import FEW_VALUES, Geometry, distinct_sizes
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.objectives import damped
from subfit.numerics.sampling import Reservoir, Sample, draw_rows, generator, stream
from subfit.numerics.solver import Curvature, Solution, maximize
from subfit_io.errors import DataError
from subfit_io.source import Batch, Source

PILOT_DRAW = 0
HEAD_BLOCKS, HEAD_ROWS = 8, 8192
"""The cheapest pilot reads at least this many rows from the start of each of this many blocks."""
CLASS_ROWS = 10
"""Heads that hold fewer rows of some class will not do."""
RUNS = 4 * HEAD_BLOCKS
"""The scan has no counts of a numeric response, so its heads are cut into these, and held to each other."""
CLASS_SHARE = 0.2
"""The part of a full pilot that is split evenly among the classes."""
RIDGE = 0.1
"""Small pilots are often separated, so each parameter is held with this many rows' information."""


class Recount(Exception):
    """Rows that the scan counted have since been dropped, and it matters."""


def prepare(
    passes: Passes, model: Model, counts: LevelCounts, settings: Settings, columns: Matrix | None = None
) -> Steps[Problem]:
    """Draw the pilot, and learn the working columns from it unless they are given.

    Data no larger than a subsample are kept whole.
    """
    # Where a search chooses among maxima, the heads of blocks could mislead it for good.
    uniform = settings.method == "two_step" or model.family.search is not None
    whole = settings.method != "two_step" and counts.rows <= max(settings.sample_size, settings.pilot_size)
    pilot, tally, usable = None, None, counts.rows
    if not (uniform or whole):
        pilot = yield from _from_heads(passes, model, counts, settings)
    if pilot is None:
        size = counts.rows if whole else settings.pilot_size
        even = uniform or whole or not model.family.categorical
        pilot, tally = yield from _from_all(model, counts, size, settings.seed, even=even, whole=whole)
        usable = tally.used - tally.zero_weight
        if usable < counts.rows and (usable < counts.rows / 2 or not tally.class_counts.all()):
            raise Recount
    if len(pilot) and model.family.degenerate(pilot.rows.response):
        yield from _require_variation(model, pilot.rows.response[0])
    if pilot.rows.weight.max(initial=0) < 1 / MAX_WEIGHT:
        raise DataError(
            f"The weights are below {1 / MAX_WEIGHT:g}, which is too small to compute with. Rescale them."
        )
    require_logged(model, pilot.rows)
    ceiling = _ceiling(model.matrix, pilot.rows)
    if columns is None:
        matrix = replace(model.matrix, precision=(yield from stored_precision(passes, model, pilot.rows)))
        columns = orthogonalize(replace(model, matrix=matrix), pilot.rows)
    model = replace(model, matrix=columns, family=model.family.scaled(pilot.rows.response, pilot.weight))
    pilot = replace(pilot, rows=columns.working(pilot.rows))
    geometry, resident = (
        Geometry.of(model, pilot, settings.errors.lightest(pilot.rows.weight)),
        tally if whole else None,
    )
    problem = Problem(passes, model, settings, pilot, geometry, ~geometry.free, ceiling, usable, resident)
    if whole:
        problem = problem.informed([pilot])
    return replace(problem, feasible_start=null_start(problem))


def _require_variation(model: Model, usual: float) -> Steps[None]:
    others, _ = yield from read(over_rows(model, "pilot", partial(_count_others, usual)))
    if not others:
        raise DataError(
            f"The response {model.matrix.design.variables.formula.response!r} is {usual:g} on every usable "
            "row, so there is nothing to explain. Check data.filter and the missing values."
        )


def _count_others(usual: float, rows: Rows) -> int:
    return int(np.count_nonzero(rows.response != usual))


def _ceiling(matrix: Matrix, rows: Rows) -> Floats:
    """A column with few distinct values has no usual size, and so no limit."""
    ceiling = np.full(matrix.width, np.inf)
    for column, sizes in zip(matrix.design.dense, map(distinct_sizes, rows.dense), strict=True):
        if len(sizes) >= FEW_VALUES:
            ceiling[column] = MAX_OUTLIER * max(sizes[len(sizes) // 2], 1)
    return ceiling


def fit_pilot(problem: Problem) -> Solution:
    """The first anchor, by a climb from the family's start, to well inside the pilot's own noise."""
    start, expansion = problem.feasible_start, float(1 / problem.pilot.probability.max())
    assert start is not None
    model, pilot, geometry = problem.model, problem.pilot, problem.geometry

    def climbed(sample: Sample, theta: Floats, hint: Curvature | None = None) -> Solution:
        objective = damped(problem.likelihood([sample]), start, geometry, RIDGE * expansion)
        return maximize(
            objective, theta, geometry, tolerance=0.3 * expansion**0.5, steps=60, hint=hint, feasible=start
        )

    solution = climbed(pilot, start, _null_curvature(problem))
    return solution if model.family.concave else best_rival(problem, climbed, solution)


def _null_curvature(problem: Problem) -> Curvature:
    """The information at the null start, for the price of one product: all rows have much the same W."""
    model, pilot, start = problem.model, problem.pilot, problem.feasible_start
    assert start is not None
    few = pilot[:: max(1, len(pilot) // 1000)]
    inner = np.average(model.derivatives(start, few.rows).matrices(), axis=0, weights=few.weight)
    gram = model.matrix.gram(pilot.rows, pilot.weight)
    return Curvature.of(model.lift(gram, inner), problem.geometry)


def _from_all(
    model: Model, counts: LevelCounts, size: int, seed: int, *, even: bool, whole: bool
) -> Steps[tuple[Sample, Tally]]:
    rates = np.array([size / counts.rows])
    if not even:
        design = model.matrix.design
        by_label = counts.columns[design.variables.formula.response_column]
        by_class = np.array([by_label[label] for label in design.classes])
        rates = (1 - CLASS_SHARE) * rates + CLASS_SHARE * size / len(by_class) / by_class
    draw = partial(_draw, model.matrix, rates, seed, 2 * size + 100)
    reservoir, tally = yield from read(over_batches(model, "rows" if whole else "pilot", draw))
    return reservoir.sample(), tally


def _from_heads(
    passes: Passes, model: Model, counts: LevelCounts, settings: Settings
) -> Steps[Sample | None]:
    """A pilot from the first rows of some blocks, or else of all, if those rows look like the whole."""
    design, size, total = model.matrix.design, settings.pilot_size, int(passes.sizes.sum())
    for blocks in _head_choices(passes.source, settings.seed):
        usable = passes.sizes[blocks].sum() * counts.rows / total
        head = max(1.1 * size / usable, HEAD_ROWS / passes.sizes[blocks].mean())
        if head > 1 or head * usable > counts.rows / 4:
            continue
        work = partial(
            _draw_head, model.matrix, np.array([1.1 * size / (head * usable)]), settings.seed, size
        )
        reservoir, tally, seen = yield from read(
            replace(over_batches(model, "pilot", work, blocks), head=head)
        )
        rows = reservoir.close()[0].rows
        noise = model.size / size
        if (
            len(rows) >= size / 2
            and _varied(rows, len(design.classes), noise)
            and _alike(seen, counts, noise)
        ):
            expected = counts.rows * (tally.used - tally.zero_weight) / seen.rows
            return Sample(rows, np.full(len(rows), len(rows) / expected))
    return None


def _head_choices(source: Source, seed: int) -> Iterator[Sequence[int]]:
    """Where a head costs its whole block, only a few are worth reading."""
    blocks = len(source.sizes)
    few = min(max(blocks // 10, 2), HEAD_BLOCKS) if source.whole_blocks else HEAD_BLOCKS
    if blocks > few:
        yield generator(seed, PILOT_DRAW).permutation(blocks)[:few].tolist()
    if not source.whole_blocks:
        yield list(range(blocks))


def _varied(rows: Rows, classes: int, noise: float) -> bool:
    """Whether every class has some rows; or a number varies, and no more between runs of rows than within."""
    if classes:
        return bool(np.bincount(rows.response, minlength=classes).min() >= CLASS_ROWS)
    response = rows.response[np.argsort(rows.position)]
    middle = np.median(response)
    side = max(response > middle, response < middle, key=np.count_nonzero)
    if side.sum() < CLASS_ROWS * RUNS:
        return False
    shares = np.array([run.mean() for run in np.array_split(side, RUNS)])
    return bool(shares.var() / side.var() < 3 * RUNS / len(side) + 2 * HEAD_BLOCKS * noise)


def _alike(part: LevelCounts, whole: LevelCounts, noise: float) -> bool:
    """Whether no level is far too scarce, and the classes' shares are within a pilot's own noise."""
    for name, totals in whole.columns.items():
        expected = np.array(list(totals.values())) * part.rows / whole.rows
        observed = np.array([part.columns[name].get(label, 0) for label in totals])
        if (observed < expected / 4 - 5).any():
            return False
        gap = np.sum((observed - expected) ** 2 / (expected + 1))
        if name == whole.response and gap > 3 * len(totals) + 2 * noise * part.rows + 20:
            return False
    return True


def _draw(matrix: Matrix, rates: Floats, seed: int, limit: int, batch: Batch) -> tuple[Reservoir, Tally]:
    """`rates` has one entry for each class, or one for all rows."""
    rows, tally = matrix.encode(batch, rates, stream(seed, PILOT_DRAW))
    rate = rates[rows.response] if len(rates) > 1 else np.full(len(rows), rates[0])
    return draw_rows(rows, rate, seed, PILOT_DRAW, limit), tally


def _draw_head(
    matrix: Matrix, rates: Floats, seed: int, limit: int, batch: Batch
) -> tuple[Reservoir, Tally, LevelCounts]:
    return *_draw(matrix, rates, seed, limit, batch), matrix.design.variables.count(batch, complete=False)
