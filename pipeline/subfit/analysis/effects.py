"""Average marginal effects of the data's columns, with delta-method errors for fixed predictors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from subfit.analysis.base import Extra
from subfit.analysis.outcomes import Outcomes
from subfit.arrays import Floats, Mask
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.design.formula.expressions import Apply, Expression, columns_in
from subfit.design.labels import Label
from subfit.document import Effect
from subfit.estimators.problem import Fit, Problem
from subfit.inference.wald import z_test
from subfit.job.schema import Job
from subfit.numerics.model import Model
from subfit_io.source import Batch

STEP = 1e-5
"""Of a central difference in a data column, relative to the value or to the column's range."""
JUMPING = {"sign", "floor", "ceil", "round", "floor_divide", "mod", "equal", "not_equal"} | {
    f"{side}{end}" for side in ("less", "greater") for end in ("", "_equal")
}
"""Functions whose jumps a derivative would miss."""

Key = tuple[str, Label | None]
"""A data column, and the level that it changes to; None for a derivative."""
Sum = tuple[Floats, Mask]
"""As `Outcomes` gives it, or NaN when undefined; and which design columns moved."""


def prepare(job: Job, problem: Problem, fit: Fit) -> Extra:
    design, schema = fit.model.matrix.design, problem.passes.source.schema
    booleans = {name: (False, True) for name in design.variables.formula.columns if schema[name] == "boolean"}
    effects = _Effects(fit.model, fit.theta, {**booleans, **design.factor_levels})
    return effects, partial(_write_up, effects, fit, job.inference.level)


@dataclass(frozen=True)
class _Effects:
    model: Model
    theta: Floats
    levels: dict[str, tuple[Label, ...]]
    """Of the columns that change discretely, the base first."""

    @property
    def design(self) -> Design:
        return self.model.matrix.design

    @cached_property
    def keys(self) -> list[Key]:
        return [
            (name, level)
            for name in self.design.variables.formula.columns
            for level in (self.levels[name][1:] if name in self.levels else (None,))
        ]

    @cached_property
    def _linear(self) -> dict[str, int]:
        """The data columns that enter the design just once, unchanged, and where."""
        formula = self.design.variables.formula
        terms = {term for group in (formula.terms, *formula.extra_terms.values()) for term in group}
        uses = Counter(name for term in terms for part in term.parts for name in part.columns)
        places = {column.term: number for number, column in enumerate(self.design.columns)}
        alone = [term.parts[0] for term in terms if len(term.parts) == 1 and term.parts[0].plain]
        return dict(
            sorted(
                (part.columns[0], places[part.name])
                for part in alone
                if uses[part.columns[0]] == 1 and part.columns[0] not in self.levels
            )
        )

    def __call__(self, rows: Rows, batch: Batch) -> tuple[Sum, ...]:
        """The sum for each key."""
        if len(rows) < batch.length:
            batch = replace(batch, kept=rows.position.astype(np.intp) - batch.start)
        matrix, outcomes = self.model.matrix, Outcomes(self.model, self.theta, rows)
        sums: dict[Key, Sum] = {}
        if self._linear:
            moved = np.arange(matrix.width) == np.array([*self._linear.values()])[:, None]
            velocities = moved * 1.0 if matrix.change is None else matrix.change.T[[*self._linear.values()]]
            found = zip(self._linear, outcomes.steady_derivatives(velocities), moved, strict=True)
            sums.update(((name, None), (total, columns)) for name, total, columns in found)
        for name in self.design.variables.formula.columns:
            if name in self.levels:
                sums.update(self._changes(name, rows, batch))
            elif name not in self._linear:
                sums.update(self._derivative(name, outcomes, batch))
        undefined = np.full((len(self.design.classes) or 1, 1 + self.model.size), np.nan)
        return tuple(sums.get(key, (undefined, np.zeros(matrix.width, bool))) for key in self.keys)

    def _changes(self, name: str, rows: Rows, batch: Batch) -> Iterator[tuple[Key, Sum]]:
        """Every row at each level, against every row at the base."""

        def at(level: Label) -> tuple[Rows, Floats] | None:
            changed, _ = self.design.encode_new(batch, unseen="null", overrides={name: level})
            if len(changed) < len(rows):
                return None
            working = replace(self.model.matrix.working(changed), weight=rows.weight)
            return changed, Outcomes(self.model, self.theta, working).total()

        base = at(self.levels[name][0])
        for level in self.levels[name][1:]:
            if base and (other := at(level)):
                yield (name, level), (other[1] - base[1], self._moved(base[0], other[0]))

    def _derivative(self, name: str, outcomes: Outcomes, batch: Batch) -> Iterator[tuple[Key, Sum]]:
        """Through functions and interactions, by differencing the design's columns."""
        parts = [part for part in self.design.variables.formula.parts if name in part.columns]
        if any(_jumps(part.expression, name) for part in parts):
            return
        values = batch.numbers(name).astype(np.float64)
        extent = np.ptp(values) or abs(values[0]) or 1.0
        step = np.maximum(
            STEP * np.clip(np.abs(values), STEP * extent, extent), np.abs(8 * np.spacing(values))
        )
        ends = []
        for end in (values - step, values + step):
            nudged, scorable = self.design.encode_new(batch, unseen="null", overrides={name: end})
            if len(nudged) < len(values) and any(part.spline for part in parts):
                # On a spline's bound the derivative is one-sided.
                end = np.where(np.isin(np.arange(len(values)), scorable), end, values)
                nudged, _ = self.design.encode_new(batch, unseen="null", overrides={name: end})
            if len(nudged) < len(values):
                return
            ends.append((end, nudged))
        (low, below), (high, above) = ends
        with np.errstate(invalid="ignore"):
            rates = (above.dense - below.dense) / (high - low)
        velocity = self.model.matrix.working(replace(above, dense=rates, codes=np.zeros_like(above.codes)))
        yield (name, None), (outcomes.derivative(velocity), self._moved(below, above))

    def _moved(self, before: Rows, after: Rows) -> Mask:
        moved = np.zeros(self.model.matrix.width, bool)
        moved[self.design.dense] = (before.dense != after.dense).any(axis=1)
        for run, old, new in zip(self.design.coded, before.codes, after.codes, strict=True):
            codes = np.concatenate([old[old != new], new[old != new]])
            moved[run.start - 1 + codes[codes > 0]] = True
        return moved


def _jumps(expression: Expression, name: str) -> bool:
    if not isinstance(expression, Apply):
        return False
    if expression.function in JUMPING:
        return name in columns_in(expression)
    return any(_jumps(argument, name) for argument in expression.arguments)


def _working_covariance(fit: Fit) -> Floats:
    """Of theta, subsampling included."""
    inverse, meat, size = fit.inference.inverse, fit.inference.meat, fit.model.size
    covariance = inverse if meat is None else inverse @ meat @ inverse
    if fit.subsampling_covariance is None:
        return covariance
    # Past the first `size` coefficients there is only a mixture's last proportion, which the others fix.
    back = np.linalg.inv(fit.model.natural(fit.theta)[1][:size])
    noise: Floats = back @ fit.subsampling_covariance[:size, :size] @ back.T
    return covariance + noise


def _write_up(effects: _Effects, fit: Fit, confidence: float, sums: tuple[Sum, ...]) -> list[Effect]:
    model, inference, slopes = fit.model, fit.inference, slice(fit.model.slopes)
    covariance, listed = _working_covariance(fit), []
    for (name, level), (total, moved) in zip(effects.keys, sums, strict=True):
        estimates, gradients = total[:, 0] / fit.tally.weight_sum, total[:, 1:] / fit.tally.weight_sum
        variances = np.sum(gradients @ covariance * gradients, axis=1)
        involved, status = moved[model.columns[slopes]], "ok"
        if not np.isfinite(total).all():
            status = "undefined"
        elif inference.separated[slopes][involved].any():
            status = "separated"
        elif inference.aliased[slopes][involved].all():
            status = "aliased"
        base = None if level is None else effects.levels[name][0]
        categories: tuple[Label | None, ...] = effects.design.classes or (None,)
        for category, estimate, variance in zip(categories, estimates, variances, strict=True):
            fields: dict[str, Any] = (
                z_test(estimate, variance, confidence) if status == "ok" else {"status": status}
            )
            listed.append(Effect(column=name, level=level, base=base, category=category, **fields))
    return listed
