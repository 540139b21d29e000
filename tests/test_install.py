"""A short set of fits that needs only the declared dependencies. CI also runs it on their lowest versions."""

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import pytest
import zarr

import subfit
from subfit.simulate import Simulation, write
from tests.support import assert_same

SIMULATION = Simulation("cumulative", 300_000, 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("install") / "d.parquet"
    write(SIMULATION, path)
    return path


@pytest.fixture(scope="module")
def exact(path):
    return subfit.fit(path, **SIMULATION.model(), method="exact")


def test_parquet(path, exact):
    truth = SIMULATION.truth()
    assert all(
        abs(c.estimate - truth[c.term, c.category]) < 4 * c.std_error for c in exact.document.coefficients
    )
    corrected = subfit.fit(path, **SIMULATION.model(), sample_size=30_000)
    assert corrected.document.method_used == "corrected"
    assert_same(corrected, exact, within=0.2, errors=0.03)


def test_zarr(tmp_path, exact):
    write(SIMULATION, tmp_path / "d.zarr")
    assert_same(subfit.fit(tmp_path / "d.zarr", **SIMULATION.model(), method="exact"), exact)
    zarr.open_group(tmp_path / "d.zarr")["y"][250_000:] = 0  # which zarr stores as no chunk
    with pytest.raises(subfit.DataError, match="absent_chunks"):
        subfit.fit(tmp_path / "d.zarr", **SIMULATION.model())


def test_csv(path, exact, tmp_path, command):
    pd.read_parquet(path).to_csv(text := tmp_path / "d.csv")
    assert_same(subfit.fit(text, **SIMULATION.model(), method="exact"), exact)
    assert command("convert", text, tmp_path / "d.parquet").exit_code == 0
    assert_same(subfit.fit(tmp_path / "d.parquet", **SIMULATION.model(), method="exact"), exact)
    exact.predict(text, output=tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv", engine="pyarrow")  # the default parser may lose a digit
    assert predicted.p_0.tolist() == exact.predict(path)["p_0"].to_pylist()


def test_categories_in_memory_and_in_partitions(path, tmp_path):
    frame = pd.read_parquet(path)[:3000].assign(k=np.arange(3000) % 2)
    frame["y"] = pd.Categorical.from_codes(frame.y, ["low", "mid", "high"], ordered=True)
    frame.to_parquet(tmp_path / "t", partition_cols=["k"])
    fits = [
        subfit.fit(d, "y ~ (x1 + x2)**2", family="adjacent", filter="k == 1") for d in (frame, tmp_path / "t")
    ]
    assert fits[0].document.design.classes == ["low", "mid", "high"]
    assert_same(*fits)


def test_the_commands_fit_predict_and_report(path, exact, tmp_path, command):
    job, result = tmp_path / "job.yaml", tmp_path / "r.json"
    model = "{family: cumulative, formula: y ~ x1 + x2}"
    job.write_text(f"data: {{path: '{path}'}}\nmodel: {model}\nestimator: {{method: exact}}\noutput: r.json")
    for arguments in [
        ("run", job),
        ("predict", result, path, "-o", tmp_path / "p.parquet"),
        ("report", result, "-o", tmp_path / "r.html"),
    ]:
        assert command(*arguments).exit_code == 0
    assert_same(subfit.load(result), exact)
    frame = pd.read_parquet(path)
    means = pd.read_parquet(tmp_path / "p.parquet")[["p_0", "p_1", "p_2"]].mean()
    np.testing.assert_allclose(means, np.bincount(frame.y) / len(frame), atol=1e-3)
    assert exact.predict(frame[5:1:-1]).to_pandas().index.tolist() == [5, 4, 3, 2]


def test_a_cluster(path, exact):
    local = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    frame = pd.read_parquet(path)
    with distributed.LocalCluster(**local) as cluster:
        keys = {"family": "cumulative", "method": "exact", "scheduler": cluster.scheduler_address}
        for data in (path, frame, da.from_array(frame.to_records(index=False).view(np.ndarray), 100_000)):
            assert_same(subfit.fit(data, "y ~ x1 + x2", **keys), exact)
        assert exact.predict(path, scheduler=cluster.scheduler_address) == exact.predict(path)
