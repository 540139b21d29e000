"""The coefficients that lose their meaning in a group that lacks a base level."""

import numpy as np

from subfit.arrays import Mask
from subfit.design.encoding.absence import lost_bases
from subfit.numerics.model import Model


def baseless(model: Model) -> tuple[Mask, Mask]:
    """Which entries of `Model.natural` are measured from an absent base level, and which at one.

    A factor touches only the predictors that it enters: one in the formula leaves a mixture's membership be.
    """
    design, slopes = model.matrix.design, model.slopes
    from_base, at_base = np.zeros((2, slopes + len(model.family.constants())), bool)
    for contrasts, margins in lost_bases(design):
        names = [design.columns[column].name for column in model.columns[:slopes]]
        own, enters = np.isin(names, [*contrasts]), model.membership[:slopes]
        from_base[:slopes] |= own
        at_base[:slopes] |= np.isin(names, [*margins]) & enters[:, enters[own].any(axis=0)].any(axis=1)
    return from_base, at_base
