"""Some rows under each scenario: what every row would give, and the sums of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from subfit.analysis.averaging.population import extract
from subfit.analysis.averaging.questions import Average, Scenario, Setting
from subfit.analysis.outcomes import Outcomes, SubgroupIndex
from subfit.arrays import Floats, Mask
from subfit.design.encoding.coding import Run
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.estimators.reading import batch_rows
from subfit.numerics.model import Model
from subfit_io.caching import cached_property
from subfit_io.source import Batch

TILE_VALUES = 1 << 18
"""Each row has several q x q matrices, and batches shrink to keep one under this."""


@dataclass(frozen=True)
class PlugIn:
    """The model with its estimates plugged in: as much of a fit as travels to the workers."""

    model: Model
    theta: Floats
    aliased: Mask
    """For each of the model's slopes."""
    encoded: dict[Setting, Rows] = field(default_factory=dict)
    """One row for each setting met so far whose terms are alike on all rows."""

    @property
    def design(self) -> Design:
        return self.model.matrix.design

    @property
    def outcomes(self) -> int:
        return len(self.design.classes) or 1

    @property
    def batch_rows(self) -> int:
        return min(batch_rows(self.model), max(TILE_VALUES // self.model.family.predictors**2, 256))

    def runs_of(self, names: Sequence[str]) -> set[Run]:
        return {run for name in names for run in self._runs.get(name, ())}

    def steady(self, name: str) -> int | None:
        """The row of `Rows.dense` of a data column that enters just once, unchanged."""
        run, *others = self._runs[name]
        return None if others or not run.source else self.design.tile_rows[run]

    @cached_property
    def _runs(self) -> dict[str, list[Run]]:
        runs: dict[str, list[Run]] = {}
        for run in self.design.tile_rows:
            for name in columns_of(run):
                runs.setdefault(name, []).append(run)
        return runs


def columns_of(run: Run) -> set[str]:
    return {name for part in run.parts for name in part.columns}


class Sum(NamedTuple):
    total: Floats
    """As `Outcomes` gives it; infinite if the average is undefined."""
    moved: Mask
    """The design columns that the scenario changes. They are only sought if some are aliased."""


class _Set(NamedTuple):
    rows: Rows
    outcomes: Outcomes


@dataclass(frozen=True)
class Counterfactuals:
    plug_in: PlugIn
    rows: Rows
    """One or more, in the design's own columns."""
    batch: Batch
    """The same rows, as they are stored."""
    groups: SubgroupIndex = field(default_factory=SubgroupIndex)
    _recent: dict[Setting, _Set | None] = field(default_factory=dict)

    def values(self, scenario: Scenario) -> Floats:
        """(K, n); infinite if the scenario is undefined."""
        if scenario.slope is None and (shifted := self._shifted(scenario.setting)) is not None:
            return shifted
        if found := self._set(scenario.setting):
            if scenario.slope is None:
                return found.outcomes.values
            if (velocity := self._velocity(scenario.setting, scenario.slope)) is not None:
                return found.outcomes.slopes(self.plug_in.model.matrix.working(velocity))
        return np.full((self.plug_in.outcomes, len(self.rows)), np.inf)

    def changes(self, average: Average) -> Floats:
        """Each row's part in the average, (K, n)."""
        *base, values = map(self.values, average.scenarios)
        with np.errstate(invalid="ignore"):
            return values - base[0] if base else values

    def sum(self, average: Average) -> Sum:
        scenario, model = average.scenario, self.plug_in.model
        base = self._set(average.base.setting) if average.base else None
        if (found := self._set(scenario.setting)) and (base or not average.base):
            if scenario.slope is None:
                total = found.outcomes.total - base.outcomes.total if base else found.outcomes.total
                return Sum(total, self._moved(base.rows if base else self.rows, found.rows))
            if (velocity := self._velocity(scenario.setting, scenario.slope)) is not None:
                total = found.outcomes.derivative(self.plug_in.model.matrix.working(velocity))
                return Sum(total, self._moved(_still(velocity), velocity))
        shape = self.groups.count, self.plug_in.outcomes, 1 + model.size
        return Sum(np.full(shape, np.inf), np.zeros(model.matrix.width, bool))

    def _set(self, setting: Setting) -> _Set | None:
        """None if some row then has no prediction. The last two are kept: a base, and a level."""
        plug_in, recent = self.plug_in, self._recent
        if setting in recent:
            recent[setting] = recent.pop(setting)
            return recent[setting]
        if len(recent) > 1:
            del recent[next(iter(recent))]
        recent[setting] = None
        if (rows := self._encoded(setting) if setting else self.rows) is not None:
            working = plug_in.model.matrix.working(rows)
            recent[setting] = _Set(rows, Outcomes(plug_in.model, plug_in.theta, working, self.groups))
        return recent[setting]

    def _shifted(self, setting: Setting) -> Floats | None:
        """The outcomes, if eta differs by only a constant from that of the last setting that was encoded."""
        model, theta = self.plug_in.model, self.plug_in.theta
        last, found = next(reversed(self._recent.items()), ((), None))
        if (
            not found
            or model.flat.size
            or setting in self._recent
            or dict(last).keys() != dict(setting).keys()
        ):
            return None
        ends = [self._alike(each, self.rows[:1]) for each in (last, setting)]
        if ends[0] is None or ends[1] is None:
            return None
        etas = model.linear_predictor(theta, model.matrix.working(Rows.join([ends[0], ends[1]])))
        return model.outcomes(found.outcomes.eta + np.diff(etas), self.rows)

    def _encoded(self, setting: Setting) -> Rows | None:
        if (rows := self._alike(setting, self.rows)) is not None:
            return rows
        rows = self.plug_in.design.encode_new(self.batch, unseen="null", overrides=dict(setting))[0]
        return replace(rows, weight=self.rows.weight) if len(rows) == len(self.rows) else None

    def _alike(self, setting: Setting, rows: Rows) -> Rows | None:
        """The rows under a setting whose terms use no other column. Those are then encoded just once."""
        design, given, known = self.plug_in.design, dict(setting), self.plug_in.encoded
        runs = self.plug_in.runs_of(list(given))
        if not all(columns_of(run) <= given.keys() for run in runs):
            return None
        if setting not in known:
            known[setting] = design.encode_new(self._first, unseen="null", overrides=given)[0]
        if not len(one := known[setting]):
            return None
        dense = rows.dense if all(run.coded for run in runs) else rows.dense.copy()
        codes = rows.codes.copy()
        for run in runs:
            start = design.tile_rows[run]
            if run.coded:
                codes[start - len(dense)] = one.codes[start - len(dense)]
            else:
                dense[start : start + run.width] = one.dense[start : start + run.width]
        return replace(rows, dense=dense, codes=codes)

    def _velocity(self, setting: Setting, name: str) -> Rows | None:
        """Through functions and interactions; None where there is no derivative."""
        if (row := self.plug_in.steady(name)) is not None:
            shared = _still(self.rows[:1])
            shared.dense[row] = 1
            return shared
        rates = self.plug_in.design.rates(self.batch, name, dict(setting))
        return replace(_still(self.rows), dense=rates) if np.isfinite(rates).all() else None

    @cached_property
    def _first(self) -> Batch:
        return extract(self.batch, np.zeros(1, np.intp))

    def _moved(self, before: Rows, after: Rows) -> Mask:
        design = self.plug_in.design
        moved = np.zeros(len(design.columns), bool)
        if self.plug_in.aliased.any():
            moved[design.dense] = (before.dense != after.dense).any(axis=1)
            for run, old, new in zip(design.coded, before.codes, after.codes, strict=True):
                codes = np.concatenate([old[old != new], new[old != new]])
                moved[run.start - 1 + codes[codes > 0]] = True
        return moved


def _still(rows: Rows) -> Rows:
    return replace(rows, dense=np.zeros(rows.dense.shape), codes=np.zeros(rows.codes.shape, np.intp))
