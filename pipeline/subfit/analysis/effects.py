"""Average marginal effects of the data's columns, with delta-method errors for fixed predictors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from subfit.analysis.outcomes import Outcomes
from subfit.arrays import Floats, Label, Mask
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.document.effects import Effect
from subfit.estimators.fit import Fit
from subfit.estimators.reading import Encoded, over_encoded
from subfit.execution.driver import Steps, read
from subfit.inference.wald import z_test
from subfit.numerics.limit import VANISHED
from subfit.numerics.model import Model
from subfit_io.source import Batch

FINITE = 1e-5
"""An effect is finite if its gradient is orthogonal, to this share, to the directions in which the estimate
is infinite. The gradient comes from differences, so it has few more digits."""
TILE_VALUES = 1 << 18
"""Each row has several q x q matrices, and batches shrink to keep one under this."""

Key = tuple[str, Label | None]
"""A data column, and the level that it changes to; None for a derivative."""
Sum = tuple[Floats, Mask]
"""As `Outcomes` gives it, or infinite when undefined; and which design columns moved."""


def effects(fit: Fit, confidence: float) -> Steps[list[Effect]]:
    model, schema = fit.model, fit.problem.passes.source.schema
    design = model.matrix.design
    booleans = {name: (False, True) for name in design.variables.formula.columns if schema[name] == "boolean"}
    work = _Effects(model, fit.theta, {**booleans, **design.factor_levels})
    reduction = over_encoded(model, "extras", work)
    rows = min(reduction.batch_rows, max(TILE_VALUES // model.family.predictors**2, 256))
    sums = yield from read(replace(reduction, batch_rows=rows))
    assert sums is not None
    return _write_up(work, fit, confidence, sums)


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

    def __call__(self, encoded: Encoded) -> tuple[Sum, ...] | None:
        """The sum for each key."""
        rows, _, batch = encoded
        if not len(rows):
            return None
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
        undefined = np.full((len(self.design.classes) or 1, 1 + self.model.size), np.inf)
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
        """Through functions and interactions."""
        if np.isfinite(rates := self.design.rates(batch, name)).all():
            still = replace(
                outcomes.rows, dense=np.zeros_like(rates), codes=np.zeros_like(outcomes.rows.codes)
            )
            velocity = replace(still, dense=rates)
            total = outcomes.derivative(self.model.matrix.working(velocity))
            yield (name, None), (total, self._moved(still, velocity))

    def _moved(self, before: Rows, after: Rows) -> Mask:
        moved = np.zeros(self.model.matrix.width, bool)
        moved[self.design.dense] = (before.dense != after.dense).any(axis=1)
        for run, old, new in zip(self.design.coded, before.codes, after.codes, strict=True):
            codes = np.concatenate([old[old != new], new[old != new]])
            moved[run.start - 1 + codes[codes > 0]] = True
        return moved


def _infinite(gradients: Floats, flat: Floats, scale: Floats) -> Mask:
    """For each outcome; as when rows on the boundary between two classes would cross it."""
    size = np.abs(gradients / scale).max() * np.abs(flat * scale[:, None]).sum(axis=0)
    return np.asarray((np.abs(gradients @ flat) > FINITE * size + VANISHED).any(axis=1))


def _write_up(effects: _Effects, fit: Fit, confidence: float, sums: tuple[Sum, ...]) -> list[Effect]:
    model, inference, slopes = fit.model, fit.inference, slice(fit.model.slopes)
    covariance, listed = inference.working_covariance + (0 if fit.noise is None else fit.noise), []
    for (name, level), (total, moved) in zip(effects.keys, sums, strict=True):
        estimates, gradients = total[:, 0] / fit.tally.weight_sum, total[:, 1:] / fit.tally.weight_sum
        involved, unknown = moved[model.columns[slopes]], ~np.isfinite(total).all(axis=1)
        undefined = np.isinf(total).any() or (unknown.any() and not model.flat.size)
        gradients[unknown] = 0
        separated = unknown | _infinite(gradients, model.flat, fit.problem.geometry.scale)
        aliased = inference.aliased[slopes][involved].all()
        statuses = np.select([undefined, separated, aliased], ["undefined", "separated", "aliased"], "ok")
        variances = np.sum(gradients @ covariance * gradients, axis=1)
        base = None if level is None else effects.levels[name][0]
        categories: tuple[Label | None, ...] = effects.design.classes or (None,)
        for category, estimate, variance, status in zip(
            categories, estimates, variances, statuses.tolist(), strict=True
        ):
            fields: dict[str, Any] = (
                z_test(estimate, variance, confidence) if status == "ok" else {"status": status}
            )
            listed.append(Effect(column=name, level=level, base=base, category=category, **fields))
    return listed
