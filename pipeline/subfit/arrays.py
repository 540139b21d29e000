"""Names for the array types. Per-row quantities keep rows on the last axis."""

import numpy as np
from numpy.typing import NDArray

from subfit_io.types import Label, Mask

__all__ = ["Floats", "Ints", "Label", "Mask"]

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
