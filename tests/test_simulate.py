import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import subfit
from subfit import simulate
from subfit.simulate import Simulation, write
from tests.tables import LINKS


@pytest.mark.parametrize(
    "settings",
    [
        *({"family": family, "classes": 4} for family in LINKS),
        {"family": "mixture"},
        {"family": "mixture", "proportions": (0.2, 0.5, 0.3), "separation": 4},
    ],
    ids=str,
)
def test_a_default_fit_recovers_the_truth(settings):
    simulation = Simulation(rows=20_000, covariates=3, **settings)
    fit = subfit.fit(simulation.block(0), **simulation.model()).document.coefficients
    truth = simulation.truth()
    z = [(c.estimate - truth.pop((c.term, c.component or c.category))) / c.std_error for c in fit]
    assert not truth
    assert np.abs(z).max() < 4


@pytest.mark.parametrize("family", LINKS)
def test_covariates_and_classes(family):
    table = Simulation(family, 50_000, 30, classes=5).block(0)
    x = np.array(table.drop_columns("y").columns)
    np.testing.assert_allclose(np.cov(x), 0.5 + 0.5 * np.eye(30), atol=0.03)
    assert np.bincount(table["y"], minlength=5).min() > 0.08 * 50_000


def test_two_components_are_the_papers():
    truth = Simulation("mixture", covariates=3).truth()
    assert list(truth.values()) == [1, 1, 1, 1, 1, 0.8, 4, 4, 4, 4, 1, 0.2]


def test_parquet_and_zarr_hold_the_same_seeded_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(simulate, "BLOCK_ROWS", 400)
    simulation = Simulation(rows=1000, covariates=2, float32=True)
    for name in ("d.parquet", "d.zarr"):
        write(Simulation(rows=10), tmp_path / name)
        write(simulation, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.parquet", "d.zarr"]
    file, store = pq.ParquetFile(tmp_path / "d.parquet"), zarr.open_group(tmp_path / "d.zarr", mode="r")
    table = pa.concat_tables(simulation.tables())
    assert (file.num_row_groups, file.metadata.row_group(0).column(1).compression) == (3, "SNAPPY")
    assert file.read().equals(table) and table["x1"].type == pa.float32()
    assert pa.table({name: store[name][:] for name in table.column_names}).equals(table)
    assert len(set(zip(table["x1"].to_pylist(), table["x2"].to_pylist(), strict=True))) == 1000
    assert not Simulation(rows=10, seed=1).block(0).equals(Simulation(rows=10).block(0))


def test_other_data_are_never_replaced(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "mine.parquet")
    (tmp_path / "text.parquet").write_text("notes")
    (tmp_path / "empty.zarr").mkdir()
    zarr.create_group(tmp_path / "mine.zarr")
    write(Simulation(rows=5), tmp_path / "added.zarr")
    zarr.open_group(tmp_path / "added.zarr").create_array("mine", data=np.ones(5))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(subfit.JobError, match="is not simulated data"):
            write(Simulation(rows=5), path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("d.csv", "ends in .parquet or .zarr"),
        ("d.parquet --rows 0", "rows should be from 1"),
        ("d.parquet --rows 1.5", "not a whole number"),
        ("d.parquet --classes 101", "from 2 to 100"),
        ("d.parquet --components 2", "does not apply to family baseline"),
        ("d.parquet --family mixture --components 3 --proportions 1,2", "3 positive numbers"),
    ],
)
def test_bad_options(command, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    outcome = command("simulate", *options.split())
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in outcome.stderr
