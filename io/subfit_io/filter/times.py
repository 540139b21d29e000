"""Moved to `subfit_io.expressions.times`."""

from subfit_io.expressions.times import read_time

__all__ = ["read_time"]
