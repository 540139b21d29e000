"""Names for the types that both packages use. Importing them loads no Arrow."""

import numpy as np
from numpy.typing import NDArray

Label = str | int | float | bool
"""A class, or a factor's level."""
Mask = NDArray[np.bool_]
