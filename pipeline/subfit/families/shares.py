"""The sizes of a simulation's classes or components."""

import numpy as np

from subfit.arrays import Floats
from subfit.families.base import Keys
from subfit.limits import require_within
from subfit_io.errors import JobError


def example_shares(settings: Keys, key: str, default: int, limits: tuple[int, int]) -> Floats:
    """From the count under `key`, and `proportions`. Unless given they differ, so their order is known."""
    count, given = settings[key], settings["proportions"]
    if count is None:
        count = default if given is None else len(given)
    require_within(key, count, *limits)
    if given is not None and (len(given) != count or not all(0 < share < np.inf for share in given)):
        raise JobError(f"proportions should be {count} positive numbers, to match the {key}.")
    sizes: Floats = np.array(range(2 * count, count, -1) if given is None else given, float)
    return sizes / float(sizes.sum())
