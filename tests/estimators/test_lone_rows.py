import numpy as np
import pandas as pd
import pytest

import subfit


@pytest.mark.parametrize("keys", [{"family": "poisson"}, {"family": "binomial", "trials": "n"}])
def test_a_saturated_table_has_woolfs_errors(keys):
    table = pd.DataFrame({"a": [*"uuvv"], "b": [*"fmfm"], "y": [89, 512, 17, 353], "n": [108, 825, 25, 560]})
    result = subfit.fit(table, "y ~ a * b", **keys)
    cells = np.array([*table.y, *(table.n - table.y if "trials" in keys else [])])
    assert result.bse.iloc[-1] == pytest.approx(np.sum(1 / cells) ** 0.5, 1e-4)
    assert [each.code for each in result.document.warnings] == ["exactly_fitted"]


@pytest.mark.parametrize("keys", [{}, {"sample_size": 20_000}, {"method": "exact", "sampling_weights": "w"}])
def test_a_level_of_one_row_has_that_rows_variance(keys):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"g": random.choice([*"abcdefgh"], 300_000), "y": random.poisson(20, 300_000)})
    table.loc[200_000] = "z", 25
    table["w"] = 1e3
    result = subfit.fit(table, "y ~ g", family="poisson", **keys)
    assert result.bse["g[T.z]"] == pytest.approx(25**-0.5, 0.03)
    assert result.test("g[T.z] = 0").statistic == pytest.approx(25 * np.log(25 / 20) ** 2, 0.1)
