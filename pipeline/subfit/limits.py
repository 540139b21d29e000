"""The stated limits. Each is set above real use, and input past one gets a quick refusal."""

from subfit_io.errors import JobError

MAX_PARAMETERS = 3_000
MAX_FACTOR_LEVELS = 2_000
MAX_CLASSES = 100
MAX_COMPONENTS = 20
MAX_STARTS = 1_000
MAX_FITS = 5_000
"""In one job: its models times its groups."""
MAX_COVARIANCES = 25_000_000
"""Entries in all their covariance matrices."""
MAX_GROUPS = 10_000
"""Of `by`, in margins and effects."""
MAX_GRID_POINTS = 10_000
"""Combinations of the values in `at`."""
MAX_AVERAGES = 1_000_000
"""Rows in a table of margins or effects."""

MAX_OUTLIER = 1e12
"""A predictor's value, against the median of its distinct sizes or 1, whichever is larger."""
MAX_WEIGHT = 1e100
"""Squares of weights are summed. The largest must also be above the inverse of this."""

MAX_FORMULA_LENGTH = 200_000
"""Characters: room for the largest model with its "." written out."""
MAX_FORMULA_DEPTH = 32
"""Brackets inside brackets."""
MAX_DEGREE = 10
"""Of a spline or a polynomial."""
MAX_TERMS = 3_000
MAX_TERM_PARTS = 8
"""Variables multiplied in one interaction, and so the highest power in `(a + b)**n`."""

MAX_JOB_BYTES = 1 << 20
MAX_JOB_DEPTH = 16


def require_within(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise JobError(f"{name} should be from {low:,} to {high:,}; got {value}.")
