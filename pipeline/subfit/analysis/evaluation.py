"""How well a fit predicted some rows: the figures, their text and their JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from subfit.arrays import Floats, Label
from subfit.document.diagnostics import CalibrationBin
from subfit.text import align, first_few, number, printable

if TYPE_CHECKING:
    import pandas as pd

METRICS = "log_loss", "auc", "brier", "accuracy", "deviance", "rmse"
SHOWN_CLASSES = 12
"""A table of confusion with more is too wide for text."""


@dataclass(frozen=True)
class EvaluatedRows:
    """What became of the rows that were read. The other counts add up to `read`."""

    read: int
    used: int
    filtered: int
    incomplete: int
    """A value is missing, a term is not finite, or a level is unseen."""
    zero_weight: int
    unseen_class: int
    separated: int
    crossing: int


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Each figure is a weighted mean over the rows used. One that the response does not have is None."""

    rows: EvaluatedRows
    weights: str | None
    """The column of weights, if there was one."""
    weight_sum: float
    log_loss: float
    auc: float | None = None
    """For several classes, the mean of `class_auc`."""
    auc_error: float | None = None
    """The most by which an area can differ from the exact one."""
    class_auc: dict[Label, float | None] = field(default_factory=dict)
    """Of each class against the rest; None if the rows have none of it, or nothing else."""
    brier: float | None = None
    accuracy: float | None = None
    deviance: float | None = None
    rmse: float | None = None
    _confusion: Floats | None = None
    _calibration: list[CalibrationBin] = field(default_factory=list)

    @property
    def confusion(self) -> "pd.DataFrame | None":
        """The weight of the rows, with a row for each observed class and a column for each predicted one."""
        import pandas as pd

        observed, predicted = (
            pd.Index(list(self.class_auc), name=name) for name in ("observed", "predicted")
        )
        return None if self._confusion is None else pd.DataFrame(self._confusion, observed, predicted)

    @property
    def calibration(self) -> "pd.DataFrame":
        """Predicted against observed shares, as in a result's `calibration`."""
        import pandas as pd

        return pd.DataFrame([each.model_dump() for each in self._calibration]).dropna(axis=1, how="all")

    def to_dict(self) -> dict[str, Any]:
        """As plain dicts and lists. The figures of each class are in the order of `classes`."""
        return {
            **{name: _finite(getattr(self, name)) for name in METRICS},
            "auc_error": self.auc_error,
            "rows": asdict(self.rows),
            "weights": self.weights,
            "weight_sum": self.weight_sum,
            "classes": list(self.class_auc),
            "class_auc": list(self.class_auc.values()),
            "confusion": None if self._confusion is None else self._confusion.tolist(),
            "calibration": [each.model_dump() for each in self._calibration],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"

    def __repr__(self) -> str:
        weighted = f", weighted by {self.weights!r}" if self.weights else ""
        figures = [(name, number(getattr(self, name))) for name in METRICS if getattr(self, name) is not None]
        parts = [
            f"Evaluated on {self.rows.used:,} rows{weighted}.",
            align([("metric", "value"), *figures], 1),
        ]
        if self._confusion is not None and len(self._confusion) <= SHOWN_CLASSES:
            labels, style = list(map(str, self.class_auc)), ",.6g" if (self._confusion % 1).any() else ",.0f"
            rows = zip(labels, self._confusion, strict=True)
            cells = [[label, *(format(each, style) for each in row)] for label, row in rows]
            parts.append(align([["observed \\ predicted", *labels], *cells], 1))
        return "\n\n".join([*parts, *map(printable, self._notes())])

    def _notes(self) -> list[str]:
        counts = list(asdict(self.rows).items())[2:]
        left_out = [f"{count:,} {cause.replace('_', ' ')}" for cause, count in counts if count]
        notes = [f"Left out: {', '.join(left_out)}."] if left_out else []
        if self.class_auc and self.auc is None:
            notes.append("There is no auc, since all the rows have one class.")
        elif absent := [repr(label) for label, area in self.class_auc.items() if area is None]:
            notes.append(f"No row has {first_few(absent)}, so auc is the mean over the other classes.")
        return notes


def _finite(value: float | None) -> float | None:
    """Strict JSON has no infinity."""
    return value if value is not None and math.isfinite(value) else None
