"""What each extra's `prepare(job, problem, fit)` gives."""

from collections.abc import Callable
from typing import Any

from subfit.design.encoding.rows import Rows
from subfit_io.source import Batch

Summarize = Callable[[Rows, Batch], Any]
"""A summary of the fitted rows of a batch, of which there is at least one. It travels to the workers."""

Extra = tuple[Summarize, Callable[[Any], Any]]
"""The summarizer, and what turns the sum of its summaries into the result's field."""
