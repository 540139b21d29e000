"""What is to be averaged: from the user's `at`, `by` and `variables` to a checked list."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from subfit.analysis.averaging.values import levels_of, listed, matched
from subfit.arrays import Label
from subfit.design.encoding.design import Design
from subfit.limits import MAX_GRID_POINTS
from subfit_io.errors import JobError
from subfit_io.names import nearest
from subfit_io.source import Kind

Setting = tuple[tuple[str, Label], ...]
"""Data columns, each with the value that all rows are given."""


@dataclass(frozen=True)
class Scenario:
    """What each row is asked for: its outcomes under a setting, or their derivative in the column `slope`."""

    setting: Setting = ()
    slope: str | None = None


@dataclass(frozen=True)
class Average:
    """The mean of a scenario, less that of the base if it has one."""

    scenario: Scenario
    base: Scenario | None = None
    at: Setting = ()
    column: str | None = None
    """Whose effect it is."""

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        return (self.base, self.scenario) if self.base else (self.scenario,)


@dataclass(frozen=True)
class Question:
    averages: Sequence[Average]
    by: tuple[str, ...] = ()


def ask_margins(design: Design, kinds: Mapping[str, Kind], at: object, by: object) -> Question:
    grid = _grid(design, kinds, at)
    return Question([Average(Scenario(point), at=point) for point in grid], _by(by, grid))


def ask_effects(
    design: Design, kinds: Mapping[str, Kind], variables: object = None, at: object = None, by: object = ()
) -> Question:
    """A derivative for a number; for a factor or a Boolean, each level against the base."""
    grid, averages = _grid(design, kinds, at), []
    names = _with_slopes(design) if variables is None else _names(variables, "variables")
    levels = {name: levels_of(design, _kind(design, kinds, name, "variables"), name) for name in names}
    for point, name in product(grid, names):
        if not levels[name]:
            averages.append(Average(Scenario(point, name), at=point, column=name))
            continue
        base, *others = (Scenario(tuple({**dict(point), name: level}.items())) for level in levels[name])
        averages += [Average(other, base, point, name) for other in others]
    return Question(averages, _by(by, grid))


def _with_slopes(design: Design) -> list[str]:
    """Not a column that only an offset uses: its effect is assumed, so a test of it would say nothing."""
    formula = design.variables.formula
    used = {name for part in formula.parts if not part.offset for name in part.columns}
    return [name for name in formula.columns if name in used]


def _kind(design: Design, kinds: Mapping[str, Kind], name: str, key: str) -> Kind:
    columns = design.variables.formula.columns
    if name not in columns:
        raise JobError(f"`{key}` names {name!r}, which is no predictor's column. {nearest(name, columns)}")
    return kinds[name]


def _grid(design: Design, kinds: Mapping[str, Kind], at: object) -> list[Setting]:
    """Every combination, the last column varying fastest."""
    if not isinstance(at := {} if at is None else at, Mapping):
        raise JobError(f"`at` is a {type(at).__name__}. Give a dict, as in at={{'age': [30, 50]}}.")
    typed = {str(name): listed(name, values) for name, values in at.items()}
    if math.prod(map(len, typed.values())) > MAX_GRID_POINTS:
        raise JobError(
            f"The values in `at` make more than {MAX_GRID_POINTS:,} combinations, the limit. Give fewer."
        )
    axes = [matched(design, _kind(design, kinds, name, "at"), name, values) for name, values in typed.items()]
    return [tuple(zip(typed, point, strict=True)) for point in product(*axes)]


def _by(by: object, grid: Sequence[Setting]) -> tuple[str, ...]:
    names = _names(() if by is None else by, "by")
    for name in set(names) & dict(grid[0]).keys():
        raise JobError(f"{name!r} is in both `at` and `by`. Keep `at` to set it, or `by` to group by it.")
    return names


def _names(given: object, key: str) -> tuple[str, ...]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise JobError(f"`{key}` should be a column's name, or a list of names.")
    return tuple(dict.fromkeys(map(str, names)))
