"""Times a fit's passes, by listening to their progress."""

from collections import defaultdict
from time import perf_counter

from subfit.execution.progress import Progress


class Stopwatch:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._start = self._last = perf_counter()
        self._stages: dict[str, float] = defaultdict(float)

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = perf_counter()
        self._stages[stage if done else "other"] += now - self._last
        self._last = now
        self._progress(stage, done, total)

    def timings(self) -> dict[str, float]:
        """Seconds in each kind of pass; between passes, as "other"; and in all."""
        now = perf_counter()
        seconds = {
            **self._stages,
            "other": self._stages["other"] + now - self._last,
            "total": now - self._start,
        }
        return {stage: round(value, 4) for stage, value in seconds.items()}
