"""The design of a group that lacks some of the levels or classes which all the groups have between them."""

from collections.abc import Iterator
from dataclasses import replace

from subfit.arrays import Label
from subfit.design.encoding.design import Design
from subfit.design.encoding.levels import LevelCounts, order_classes


def absent_labels(common: Design, counts: LevelCounts) -> dict[str, tuple[Label, ...]]:
    lacking = {
        name: tuple(label for label in labels if label not in counts.columns[name])
        for name, labels in common.labels.items()
    }
    return {name: labels for name, labels in lacking.items() if labels}


def design_within(common: Design, counts: LevelCounts) -> Design:
    """It keeps the columns of absent levels, so that coefficients line up. An absent class has no model."""
    common.variables.require_rows(counts)
    if not (absent := absent_labels(common, counts)):
        return common
    classes = common.classes
    if name := counts.response:
        found = counts.columns[name]
        classes = order_classes(name, found, None, [c for c in classes if c in found], ordinal=False)
    return replace(common, classes=classes, absent=absent)


def lost_bases(design: Design) -> Iterator[tuple[set[str], set[str]]]:
    """For each use of an absent base level, the columns measured from it and those measured at it."""
    lost = {key for key, levels in design.factor_levels.items() if levels[0] in design.absent.get(key, ())}
    for run in design.runs:
        for part, reduced in zip(run.parts, run.reduced, strict=True):
            if not (reduced and part.key in lost):
                continue
            margin = {*run.parts} - {part}
            at = set() if margin else {"Intercept"}
            for other in design.runs:
                # A factor that has a column for every level stands in for the constant.
                needed = {p for p, cut in zip(other.parts, other.reduced, strict=True) if cut or not p.factor}
                if needed <= margin <= {*other.parts}:
                    at |= {*other.names()}
            yield {*run.names()}, at
