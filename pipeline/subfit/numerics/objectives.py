"""Objectives that are another one plus a quadratic, which is v + g's - s'H s / 2 at a step s."""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats
from subfit.numerics.geometry import Geometry
from subfit.numerics.solver import Objective
from subfit.numerics.totals import Totals


def damped(objective: Objective, centre: Floats, geometry: Geometry, rows: float) -> Objective:
    """The objective less a ridge penalty that holds each parameter with so many rows' information."""
    stiffness = rows * geometry.mean_weight * geometry.scale**2
    return with_quadratic(objective, centre, Totals(0.0, np.zeros_like(centre), np.diag(stiffness)))


def with_quadratic(objective: Objective, centre: Floats, extra: Totals) -> Objective:
    """The objective plus the quadratic that has the totals `extra` at `centre`."""

    def summed(theta: Floats, wanted: bool) -> Totals:
        point, step = objective(theta, wanted), theta - centre
        bend = np.zeros_like(step) if extra.information is None else extra.information @ step
        if point.information is not None and extra.information is not None:
            point = replace(point, information=point.information + extra.information)
        value = point.value + extra.value + float((extra.gradient - bend / 2) @ step)
        return replace(point, value=value, gradient=point.gradient + extra.gradient - bend)

    return summed
