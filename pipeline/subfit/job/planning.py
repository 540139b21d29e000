"""From a job to its model, and to the defaults that depend on the model's size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from subfit.design.encoding.design import Design, Variables
from subfit.design.formula.parse import parse_formula
from subfit.estimators.problem import ALONE, Company, Settings, TwoStepOptions
from subfit.job.errors import choose_errors
from subfit.job.schema import UNIFORM_SHARE, Job
from subfit.limits import MAX_PARAMETERS
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.errors import DataError, JobError, about
from subfit_io.source import Kind

EXACT_BELOW = 2e8
"""With N d^2 under this, an exact fit takes hardly longer than a subsampled one."""
READ_COST = 10
"""Reading a row costs about as much as the information of this many parameters."""
ROWS_PER_COLUMN = 8000
"""One pass shrinks the error by about sqrt(columns / sample size), and waves need about this much."""
FEWEST_SAMPLED, MOST_SAMPLED = 100_000, 500_000
SECOND_ORDER_ROWS = 200_000
"""Factors have many columns and cheap information. With that summed in the first pass, this will do."""
SAMPLE_VALUES = 16_000_000
"""Numbers in the subsample: 128 MB."""
GROUP_ROWS, GROUP_ROWS_PER_PARAMETER = 10_000, 100
"""However many groups share that, each may keep this many rows."""
WHOLE_GROUP = 3
"""Up to this many times its share, a group is kept whole: a pilot and a subsample would save little."""
SECOND_ORDER_BELOW = 16
"""Up to this many times its subsample, summing a group's information is cheaper than solving on that."""
PILOT_ROWS = 30_000
LEAST_ROWS = 30
"""A Poisson sample that expects fewer could come out empty."""
STARTS = 40
SKETCH_ROWS, SKETCH_ROWS_PER_PARAMETER = 5000, 50


def read_variables(
    job: Job,
    schema: Mapping[str, Kind],
    unusable: Mapping[str, str] | None = None,
    times: Mapping[str, str | None] | None = None,
) -> Variables:
    spec = job.model
    formula = parse_formula(
        spec.formula,
        schema,
        factors=spec.factors,
        exclude=[*filter(None, (spec.weights, spec.by)), *job.inference.design_columns],
        shared=spec.shared or "none",
        extra_terms=spec.extra_terms,
        unusable=unusable,
        times=times,
        trials=spec.trials,
        membership=spec.membership,
    )
    if spec.weights and schema.get(spec.weights) in ("text", "other"):
        message = f"The weight column {spec.weights!r} does not hold numbers. Store it as numbers."
        raise DataError(message, ("model", spec.weights_key))
    return Variables(
        formula, spec.likelihood, spec.weights, (*job.inference.design_columns, *(job.data.complete or ()))
    )


def build_model(job: Job, design: Design) -> Model:
    spec = job.model
    with about("model", "reference"):
        reference = None if spec.reference is None else design.class_number(spec.reference)
    family = spec.likelihood.build(dict(spec) | {"reference": reference}, len(design.classes))
    for label in spec.extra_terms or {}:
        if design.class_number(label) not in family.targets:
            raise JobError(
                f"model.extra_terms names {label!r}, which has no linear predictor of its own: it is the "
                "reference, or the last level of an ordinal response. Choose another category.",
                ("model", "extra_terms", str(label)),
            )
    model = Model(Matrix(design), family)
    if model.size and family.can_cross and len(np.unique(model.index, axis=0)) < family.predictors:
        raise JobError(
            "With no intercept and only shared slopes, two cumulative curves coincide, and the class between "
            "them has probability 0. Keep the intercept in the formula: it gives the cut points."
        )
    if not model.size:
        raise JobError("The model has 0 parameters; it needs at least one. Add a term, or the intercept.")
    if model.size > MAX_PARAMETERS:
        terms = Counter(design.columns[number].term for number in model.columns[: model.slopes])
        ((term, count),) = terms.most_common(1)
        classes = f" for the {len(design.classes)} classes of {design.variables.formula.response!r}"
        raise JobError(
            f"The model has {model.size:,} parameters, and the limit is {MAX_PARAMETERS:,}. The largest term "
            f"is {term}, with {count:,}{classes if len(design.classes) > 2 else ''}. Group its rare levels, "
            "drop terms, or share slopes (model.shared).",
            ("model", "formula"),
        )
    return model


def rows_for_each(model: Model, groups: Sequence[int]) -> int:
    """The most rows that a group may keep, if groups of these sizes are to keep one subsample's worth."""
    sizes, room = np.sort(groups), min(SAMPLE_VALUES // model.matrix.stored_width, MOST_SAMPLED)
    even = (room - sizes.cumsum() + sizes) / np.arange(len(sizes), 0, -1)
    return int(max(even.max(), GROUP_ROWS, GROUP_ROWS_PER_PARAMETER * model.size))


def choose_settings(job: Job, model: Model, rows: int, company: Company = ALONE) -> Settings:
    given, size = job.estimator, model.size
    method, sample_size = given.method, given.sample_size
    # Without concavity a row informs only some predictors, so each of them needs rows of its own.
    needed = ROWS_PER_COLUMN * (model.matrix.width if model.family.concave else size)
    cheap = model.family.concave and bool(model.matrix.design.coded) and model.cheap_information
    second_order = cheap
    if sample_size is None:
        wanted = int(np.clip(needed, FEWEST_SAMPLED, SECOND_ORDER_ROWS if cheap else MOST_SAMPLED))
        sample_size = max(min(wanted, SAMPLE_VALUES // model.matrix.stored_width), 10 * size)
        affordable = model.cheap_information or rows < SECOND_ORDER_BELOW * sample_size
        if model.family.concave and affordable and company.rows_each < sample_size:
            whole = rows <= min(WHOLE_GROUP * company.rows_each, sample_size)
            sample_size, second_order = max(int(company.rows_each), rows * whole), True
        # A noise estimate takes each coefficient through the rows of each level, and that many rows
        # could instead be given exact passes.
        few = rows <= max(sample_size, cheap * size**2 * (1 + model.family.predictors / 2))
        if few or max(rows, company.rows) * max(size, READ_COST) ** 2 < EXACT_BELOW:
            method = "exact"
    elif method == "corrected":
        sample_size = max(sample_size, LEAST_ROWS + 2 * size)
    options = given.model_dump(include={field.name for field in fields(TwoStepOptions)})
    return Settings(
        method=method,
        pilot_size=max(
            given.pilot_size or max(min(PILOT_ROWS, sample_size // 2), 10 * size, 200), LEAST_ROWS
        ),
        sample_size=sample_size,
        seed=given.seed,
        tolerance=given.tolerance or 0.0,
        uniform_share=UNIFORM_SHARE if given.uniform_share is None else given.uniform_share,
        starts=given.starts or STARTS,
        sketch_rows=given.sketch_rows or max(SKETCH_ROWS, SKETCH_ROWS_PER_PARAMETER * size),
        second_order=second_order and sample_size < needed,
        errors=choose_errors(job),
        company=company,
        two_step=TwoStepOptions(**options) if method == "two_step" else None,
    )
