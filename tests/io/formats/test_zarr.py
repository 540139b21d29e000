import os
import pickle
import shutil
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from subfit_io.formats.zarr import array as zarr_array
from tests.io.reading import batches, carried, kept, labels, numbers

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
X = np.random.default_rng(0).normal(size=(100, 4))
Y = np.arange(100) % 3
G = np.array(["é", "b"] * 50, np.dtypes.StringDType())


@pytest.mark.parametrize(("version", "sharded"), [(2, False), (3, False), (3, True)])
def test_columns_chunked_differently(tmp_path, monkeypatch, version, sharded):
    monkeypatch.setattr(zarr_array, "_SLAB_VALUES", 100)
    monkeypatch.setattr("subfit_io.formats.zarr.group.CUT_ROWS", 40)
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("X", data=X, chunks=(10, 2), shards=(20, 4) if sharded else None)
    group.create_array("N", data=X[:, :2], chunks=(100, 2), attributes={"columns": ["u", "v"]})
    group.create_array("y", data=Y, chunks=(7,))
    group.create_array("g", data=G, chunks=(33,))
    (tmp_path / "README.md").write_text("notes")
    source = open_source(tmp_path)
    assert list(source.schema) == ["u", "v", "X_0", "X_1", "X_2", "X_3", "g", "y"]
    assert source.sizes == [40, 40, 20]
    names = ["X_3", "X_0", "v", "y"]
    read = [np.column_stack([batch.numbers(n) for n in names]) for batch in batches(source, names, 16)]
    np.testing.assert_array_equal(np.concatenate(read), np.column_stack([X[:, [3, 0, 1]], Y]))
    assert labels(source, "g") == carried(source, "g") == G.tolist()
    assert carried(source, "X_1") == X[:, 1].tolist()
    assert kept(tmp_path, "g == 'b' and y == 0") == list(range(3, 100, 6))
    assert source.inventory.notices() == []
    assert next(pickle.loads(pickle.dumps(source.blocks[1])).batches(["y"], 5)).where(1).endswith("row 41")


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_stores_read_as_xarray_reads_them(tmp_path, version):
    gappy = np.where(Y == 1, np.nan, X[:, 0])
    data = xr.Dataset(
        {
            "packed": ("row", gappy),
            "marked": ("row", gappy),
            "count": ("row", np.where(Y == 1, np.nan, Y)),
            "y": ("row", Y),
            "ok": ("row", Y > 0),
            "g": ("row", G.astype(object)),
            "fixed": ("row", G.astype("U1")),
            "when": ("row", pd.date_range("2020", periods=100)),
            "X": (("feature", "row"), X[:, :2].T),
            "spread": ("feature", [1.0, 2.0]),
        },
        coords={"row": np.arange(100), "feature": ["a", "b"]},
    )
    encoding = {
        "packed": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 1.0, "_FillValue": -32768},
        "marked": {"_FillValue": -999.0},
        "count": {"dtype": "int8", "_FillValue": -1},
    }
    data.to_zarr(tmp_path / "s", zarr_format=version, encoding=encoding)
    source, truth = open_source(tmp_path / "s"), xr.open_zarr(tmp_path / "s")
    assert set(source.schema) == {"a", "b", "packed", "marked", "count", "y", "ok", "g", "fixed", "when"}
    for name in ["packed", "marked", "count", "y", "ok"]:
        np.testing.assert_allclose(np.array(numbers(source, name), float), truth[name].values, 1e-12)
    assert labels(source, "g") == labels(source, "fixed") == G.tolist()
    assert numbers(source, "b") == X[:, 1].tolist()
    assert (source.schema["ok"], source.schema["when"]) == ("boolean", "other")
    with pytest.raises(DataError, match=r"'when'.*encoded times"):
        source.require(["when"])


def test_absent_chunks_are_counted_and_a_zero_is_a_label(tmp_path):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    y = np.array([0, 0, 0, 1])
    group.create_array("y", data=y, chunks=(2,), fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["row"]})
    with pytest.raises(DataError, match=r"1 of 2 in 'y'.*data\.absent_chunks"):
        labels(open_source(tmp_path), "y")
    source = open_source(tmp_path, absent_chunks="fill")
    assert labels(source, "y") == [0, 0, 0, 1]
    assert "1 of 2 in 'y'" in dict(source.inventory.notices())["absent_chunks"]


def test_a_zero_that_xarray_would_mask_is_reported(tmp_path):
    data = xr.Dataset({"n": ("row", [np.nan, 2]), "y": ("row", [0, 1])})
    data.to_zarr(tmp_path, mode="w", zarr_format=2, encoding={"n": {"dtype": "u1", "_FillValue": 0}})
    source = open_source(tmp_path)
    source.require(["y"])
    assert source.inventory.notices() == []
    source.require(["n"])
    assert "'n' is 0" in dict(source.inventory.notices())["zero_fill"]
    zarr.open_array(tmp_path / "n").attrs["missing_value"] = 0
    source = open_source(tmp_path)
    assert numbers(source, "n") == [None, 2]
    assert source.inventory.notices() == []


def test_each_needed_chunk_is_read_once(tmp_path, monkeypatch):
    zarr.open_group(tmp_path, mode="w").create_array("X", data=np.hstack([X, X]), chunks=(50, 4))
    source, reads, get = open_source(tmp_path), Counter(), zarr.storage.LocalStore.get

    def counting(store, key, *args, **kwargs):
        reads[key] += 1
        return get(store, key, *args, **kwargs)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counting)
    list(batches(source, ["X_0", "X_1", "X_3"], 10))
    assert {key: count for key, count in reads.items() if "/c/" in key} == {"X/c/0/0": 1, "X/c/1/0": 1}


def test_faults_name_the_store(tmp_path):
    path = tmp_path / "s.zarr"
    group = zarr.open_group(path, mode="w")
    with pytest.raises(DataError, match="holds no 1-D or 2-D arrays"):
        open_source(path)
    for name, data in {"a": Y, "b": Y, "c": Y, "short": Y[:5]}.items():
        group.create_array(name, data=data, chunks=(50,))
    group.create_array("odd", data=Y, attributes={"missing_value": "none"})
    with pytest.raises(DataError, match=r"'odd'.*encoding that cannot be read"):
        open_source(path).require(["odd"])
    with pytest.raises(DataError, match="not a Zarr group"):
        open_source(path / "a")
    (path / "b/c/0").write_bytes(b"damaged")
    source = open_source(path)
    with pytest.raises(DataError, match=r"'short'.*5 rows where the others have 100"):
        source.require(["short"])
    with pytest.raises(DataError, match=r"Cannot read .*s\.zarr"):
        numbers(source, "b")
    source.require(["a", "c"])
    source.inventory.verify()
    group["a"][60] = 9
    os.utime(path / "a/c/1", ns=(time.time_ns(),) * 2)  # the file system's own clock may not have ticked
    with pytest.raises(DataError, match=r"s\.zarr changed"):
        source.inventory.verify()
    (path / "a/c/0").unlink()
    with pytest.raises(DataError, match=r"A worker cannot see .*a/c/0"):
        numbers(source, "a")
    shutil.rmtree(path)
    with pytest.raises(DataError, match="A worker cannot see"):
        numbers(source, "c")
    assert not path.exists()


@pytest.mark.parametrize("version", [2, 3])
def test_absent_chunks_are_missing_rows_if_the_fill_value_says_so(tmp_path, version):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("x", data=np.array([np.nan, np.nan, 1, 2]), chunks=(2,), fill_value=np.nan)
    group.create_array("n", data=np.array([1, 2, -1, -1]), chunks=(2,), fill_value=-1).attrs[
        "missing_value"
    ] = -1
    group.create_array("X", data=np.array([[0, 1]] * 4), chunks=(2, 1), fill_value=0)
    source = open_source(tmp_path)
    assert [numbers(source, name) for name in ("x", "n", "X_1")] == [
        [None, None, 1, 2],
        [1, 2, None, None],
        [1] * 4,
    ]
    assert len(source.inventory.stamps()) == 4
    with pytest.raises(DataError, match="2 of 4 in 'X'"):
        source.require(["X_0"])


@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_missing_text_and_durations(tmp_path, version):
    text = np.array(["a", "NA", "b"], object)
    variables = {
        "marked": ("row", text, {"missing_value": "NA"}),
        "filled": ("row", np.array(["a", np.nan, "b"], object)),
        "wait": ("row", pd.to_timedelta([1, 2, 3], "h")),
        "age": ("row", [1.0, 2.0, 3.0], {"units": "days"}),
    }
    encoding = {"filled": {"_FillValue": "NA"}} if version == 2 else {}  # xarray cannot write it in version 3
    xr.Dataset(variables).to_zarr(tmp_path / "s", zarr_format=version, encoding=encoding)
    source = open_source(tmp_path / "s")
    assert labels(source, "marked") == ["a", None, "b"]
    assert labels(source, "filled") == ["a", None if version == 2 else "", "b"]
    assert numbers(source, "age") == [1, 2, 3]
    with pytest.raises(DataError, match=r"'wait'.*encoded times"):
        source.require(["wait"])


@pytest.mark.parametrize("rows", [2, 100])
def test_the_rows_are_the_dimension_of_the_named_columns(tmp_path, rows):
    variables = {"X": (("row", "f"), X[:rows]), "mean": ("f", X.mean(0)), "sd": ("f", X.std(0))}
    data = xr.Dataset(variables | {"grid": ("g", np.ones(500))}, coords={"f": list("abcd")})
    data.to_zarr(tmp_path / "s")
    assert numbers(open_source(tmp_path / "s", named=["b"]), "b") == X[:rows, 1].tolist()


def test_an_array_that_zarr_cannot_open_matters_only_when_used(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    for name in "xu":
        group.create_array(name, data=X[:, 0])
    group.create_array("W", data=X, attributes={"columns": ["too", "few"]})
    group.create_group("sub")
    (tmp_path / "u/zarr.json").write_text(
        (tmp_path / "u/zarr.json").read_text().replace("float64", "bfloat16")
    )
    source = open_source(tmp_path)
    assert numbers(source, "x") == X[:, 0].tolist()
    for name, reason in [("u", "bfloat16"), ("W_0", "as many names")]:
        with pytest.raises(DataError, match=f"'{name}'.*{reason}"):
            source.require([name])


@pytest.mark.parametrize("room", [0, 3000, 1 << 20])
def test_text_is_the_same_on_every_pass_and_fresh_for_each_job(tmp_path, monkeypatch, room):
    monkeypatch.setattr("subfit_io.formats.zarr.texts.ROOM", room)
    monkeypatch.setattr("subfit_io.formats.zarr.group.CUT_ROWS", 200)
    texts = [f"t{k % (127 if k < 200 else 129)}" for k in range(600)]
    stored = zarr.open_group(tmp_path, mode="w").create_array(
        "g", data=np.array(texts, G.dtype), chunks=(200,)
    )
    source = open_source(tmp_path)
    assert labels(source, "g") == labels(source, "g") == carried(source, "g") == texts
    stored[:] = np.array(texts[::-1], G.dtype)
    assert labels(open_source(tmp_path), "g") == texts[::-1]
