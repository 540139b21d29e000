import pandas as pd
import pytest

import subfit
from subfit_io.errors import JobError


def test_clusters_given_as_values():
    frame = pd.DataFrame({"y": [0, 1, 1], "site": ["a", "a", "b"]})
    with pytest.raises(JobError, match="clusters takes column names"):
        subfit.fit(frame, "y ~ 1", family="binomial", clusters=frame.site)
