"""The driver: whatever needs the data yields reductions, and those that are waiting share one pass.

An estimator is a generator of `Steps`. It yields the reductions that it needs next, is sent their results,
and returns its answer. So it never calls a pass, and any number of estimators can run `together`.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, cast

from subfit.execution.passes import FAN_IN, Passes, add
from subfit_io.source import Batch

A = TypeVar("A")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Encoder(Hashable, Protocol):
    """What a reduction first makes of a batch. Equal encoders are called once for each batch."""

    def __call__(self, batch: Batch, /) -> Any: ...


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Reduction(Generic[R_co]):
    """finalize(combine(map(encode(batch)), ...)). All but `finalize` travel to the workers."""

    name: str
    """Of the stage, in progress and timings."""
    map: Callable[[Any], Any]
    columns: Sequence[str]
    batch_rows: int
    encode: Encoder = _same
    combine: Callable[[Any, Any], Any] = add
    """Associative. It is applied in the order of the rows."""
    finalize: Callable[[Any], R_co] = _same
    blocks: Sequence[int] | None = None
    """All of them, unless given."""
    head: float = 1.0
    """The share of each block that is read, from its start."""
    fan_in: int = FAN_IN
    """Summaries added by one task. Large ones want 2, so that few wait in memory."""
    holds: int = 0
    """The most numbers that its summaries take in all, if that is more than their fit has allowed for."""


Steps = Generator[Sequence[Reduction[Any]], Sequence[Any], R]


def read(reduction: Reduction[R]) -> Steps[R]:
    (result,) = yield [reduction]
    return cast(R, result)


def at_once(value: R) -> Steps[R]:
    """Steps that need no data."""
    yield from ()
    return value


def answered(asker: Generator[tuple[Any, ...], A, R], answer: Callable[..., Steps[A]]) -> Steps[R]:
    """Run a generator, such as the solver, that yields the arguments of `answer` and is sent its results."""
    try:
        question = next(asker)
        while True:
            question = asker.send((yield from answer(*question)))
    except StopIteration as stop:
        return cast(R, stop.value)


class Run(Generic[R]):
    """Steps that have begun. They are done when nothing is `waiting`."""

    result: R

    def __init__(self, steps: Steps[R]) -> None:
        self._steps = steps
        self.waiting: Sequence[Reduction[Any]] = ()
        self.send(None)

    def send(self, results: Any) -> None:
        try:
            self.waiting = self._steps.send(results)
        except StopIteration as stop:
            self.waiting, self.result = (), stop.value


def advance(runs: Sequence[Run[Any]]) -> Steps[None]:
    """One step of each run, in one pass."""
    results = iter((yield [reduction for run in runs for reduction in run.waiting]))
    for run in runs:
        run.send([next(results) for _ in run.waiting])


def together(steps: Sequence[Steps[R]]) -> Steps[list[R]]:
    runs = [Run(each) for each in steps]
    while waiting := [run for run in runs if run.waiting]:
        # A look at the heads of blocks is brief, and a pass that waits for it can then be shared.
        brief = [run for run in waiting if all(each.head < 1 for each in run.waiting)]
        yield from advance(brief or waiting)
    return [run.result for run in runs]


def drive(passes: Passes, steps: Steps[R]) -> R:
    run = Run(steps)
    while run.waiting:
        run.send(_reduce(passes, run.waiting))
    return run.result


def _reduce(passes: Passes, reductions: Sequence[Reduction[Any]]) -> list[Any]:
    """Each block is read once for all the reductions that want as much of it."""
    wanted: dict[tuple[float, int], list[int]] = defaultdict(list)
    for number, each in enumerate(reductions):
        for block in range(len(passes.sizes)) if each.blocks is None else each.blocks:
            wanted[each.head, block].append(number)
    reads: dict[tuple[float, tuple[int, ...]], list[int]] = defaultdict(list)
    for (head, block), readers in sorted(wanted.items()):
        reads[head, tuple(readers)].append(block)

    totals: dict[int, Any] = {}
    for (head, numbers), blocks in reads.items():
        sharing = [reductions[number] for number in numbers]
        found = passes.fold(
            sharing[0].name,
            _Product(*zip(*((each.encode, each.map, each.combine) for each in sharing), strict=True)),
            batch_rows=min(each.batch_rows for each in sharing),
            columns=list(dict.fromkeys(column for each in sharing for column in each.columns)),
            blocks=blocks,
            head=head,
            fan_in=min(each.fan_in for each in sharing),
        )
        for number, each, total in zip(numbers, sharing, found.summaries, strict=True):
            totals[number] = each.combine(totals[number], total) if number in totals else total
    return [each.finalize(totals[number]) for number, each in enumerate(reductions)]


@dataclass(frozen=True)
class _Summaries:
    summaries: list[Any]
    combines: Sequence[Callable[[Any, Any], Any]]

    def __add__(self, other: "_Summaries") -> "_Summaries":
        triples = zip(self.combines, self.summaries, other.summaries, strict=True)
        return _Summaries([combine(ours, theirs) for combine, ours, theirs in triples], self.combines)


@dataclass(frozen=True)
class _Product:
    """Several reductions as one."""

    encoders: Sequence[Encoder]
    maps: Sequence[Callable[[Any], Any]]
    combines: Sequence[Callable[[Any, Any], Any]]

    def __call__(self, batch: Batch) -> _Summaries:
        summaries: list[Any] = [None] * len(self.maps)
        for encode in dict.fromkeys(self.encoders):  # one encoding is in memory at a time
            encoded = encode(batch)
            for number, own in enumerate(self.encoders):
                if own == encode:
                    summaries[number] = self.maps[number](encoded)
        return _Summaries(summaries, self.combines)
