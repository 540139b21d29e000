"""Fits that share their passes. One that fails leaves the others to go on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from subfit.execution.driver import Reduction, Run, Steps, advance
from subfit.execution.passes import Passes
from subfit_io.errors import SubfitError

R = TypeVar("R")
Reductions = Sequence[Reduction[Any]]

EARLY = "levels", "groups", "pilot"
"""The stages before a fit's waves. Other fits wait for these, and a read of a whole group waits for all."""
ALIKE = 2
"""Reads within this factor of the smallest join it. Larger ones wait, since those fits are ahead."""
PASS_VALUES = 32_000_000
"""What the reductions of one pass may declare that they hold: 256 MB."""


def attempt(steps: Steps[R], passes: Passes) -> Steps[R | SubfitError]:
    """The answer or the failure, with the reads counted in `passes`. Unreadable data still stop all fits."""
    try:
        run = Run(steps)
        while run.waiting:
            cost = max(passes.cost(each.columns, _rows(passes, each)) for each in run.waiting)
            passes.require(cost)
            passes.count += cost
            run.send(_sound((yield [_guarded(each) for each in run.waiting])))
        return run.result
    except SubfitError as error:
        return _detached(error)


def in_step(steps: Sequence[Steps[R]], passes: Passes) -> Steps[list[R]]:
    """As `together`, but a fit that is behind catches up alone, so that the long reads are shared."""
    runs = [Run(each) for each in steps]
    while waiting := [run for run in runs if run.waiting]:
        waiting = [run for run in waiting if run.waiting[0].name in EARLY] or waiting
        sizes = [max(_rows(passes, each) for each in run.waiting) for run in waiting]
        most = ALIKE * min(sizes)
        chosen = [run for run, size in zip(waiting, sizes, strict=True) if size <= most or _looks(run)]
        held = [sum(each.holds for each in run.waiting) for run in chosen]
        yield from adapted(advance(next(in_turns(chosen, held, PASS_VALUES))), _with_common_heads)
    return [run.result for run in runs]


def in_turns(items: Sequence[R], sizes: Sequence[float], room: float) -> Iterator[Sequence[R]]:
    """Runs of items that fit in the room together. One that is too large goes alone."""
    start, total = 0, 0.0
    for number, size in enumerate(sizes):
        if total + size > room and number > start:
            yield items[start:number]
            start, total = number, 0.0
        total += size
    yield items[start:]


def adapted(steps: Steps[R], change: Callable[[Reductions], Reductions]) -> Steps[R]:
    """With each list of reductions changed on its way to the driver."""
    run = Run(steps)
    while run.waiting:
        run.send((yield change(run.waiting)))
    return run.result


def _rows(passes: Passes, reduction: Reduction[Any]) -> float:
    return reduction.head * passes.rows_in(reduction.blocks)


def _looks(run: Run[Any]) -> bool:
    return all(each.head < 1 for each in run.waiting)


def _with_common_heads(reductions: Reductions) -> Reductions:
    """A somewhat longer head serves as well, so those within a factor of two are read once."""
    longest = max((each.head for each in reductions if each.head < 1), default=1)
    return [
        replace(each, head=longest / 2 ** int(math.log2(longest / each.head))) if each.head < 1 else each
        for each in reductions
    ]


@dataclass(frozen=True)
class _Guard:
    """A function whose failure is its value, and which passes an earlier failure on."""

    function: Callable[..., Any]

    def __call__(self, *arguments: object) -> Any:
        for argument in arguments:
            if isinstance(argument, SubfitError):
                return argument
        try:
            return self.function(*arguments)
        except SubfitError as error:
            return _detached(error)


def _guarded(reduction: Reduction[Any]) -> Reduction[Any]:
    parts: dict[str, Any] = {
        name: _Guard(getattr(reduction, name)) for name in ("encode", "map", "combine", "finalize")
    }
    return replace(reduction, **parts)


def _sound(results: Sequence[Any]) -> Sequence[Any]:
    for result in results:
        if isinstance(result, SubfitError):
            raise result
    return results


def _detached(error: SubfitError) -> SubfitError:
    """Without its frames, which hold rows and cannot be sent from a worker."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
