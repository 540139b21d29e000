"""Passes that take the groups a range of keys at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from subfit.execution.driver import Reduction, Steps, read
from subfit.execution.passes import Passes, add
from subfit.numerics.groups import Groups, Window
from subfit.numerics.keys import KEYS

S = TypeVar("S")

FILL = 0.95
"""The share of its room that a range is expected to take."""


def over_ranges(
    passes: Passes,
    reduction: Callable[[Window], Reduction[Groups]],
    window: Window,
    use: Callable[[Groups], S],
) -> Steps[S]:
    """The sum of `use` over the ranges, from that of `window` to the last."""
    total = None
    while window.start < KEYS:
        groups = yield from read(uncounted(passes, reduction(window)))
        total, window = add(total, use(groups)), following(groups, window.room)
        del groups
    assert total is not None
    return total


def following(groups: Groups, room: int) -> Window:
    """The next range. It ends where the room should be nearly full, so that no block sums groups in vain."""
    span = (groups.stop - groups.window.start) / max(groups.count, 1)
    return Window(room, groups.stop, min(groups.stop + int(FILL * room * span), KEYS))


def uncounted(passes: Passes, reduction: Reduction[S]) -> Reduction[S]:
    """`max_passes` ends a fit that does not converge, and these passes are sure to end."""
    passes.limit += 1
    return replace(reduction, fan_in=2)
