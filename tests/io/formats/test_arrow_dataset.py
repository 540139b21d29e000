import pickle

import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import labels, numbers, positions, write

TABLE = pa.table({"x": range(10), "g": list("aaaaaabbbb")})


@pytest.fixture(params=["parquet", "ipc", "memory", "union"])
def dataset(request, tmp_path):
    if request.param == "memory":
        return ds.dataset(TABLE.to_batches(4))
    keys = {"format": request.param.replace("union", "parquet"), "partitioning": ["g"]}
    ds.write_dataset(TABLE, tmp_path, max_rows_per_group=2, preserve_order=True, **keys)
    found = ds.dataset(tmp_path, **keys)
    return ds.dataset([found, ds.dataset(TABLE[:0])]) if request.param == "union" else found


def test_its_partitioning_applies(dataset):
    source = open_source(dataset)
    assert (source.rows, numbers(source, "x"), labels(source, "g", 3)) == (10, [*range(10)], [*"aaaaaabbbb"])
    assert numbers(open_source(dataset, "g == 'b' and x < 8"), "x") == [6, 7]


def test_its_filters_apply(dataset):
    source = open_source(dataset.filter(ds.field("g") == "a").filter(ds.field("x") > 2))
    assert (source.rows, numbers(source, "x"), positions(source)) == (3, [3, 4, 5], [0, 1, 2])
    assert open_source(dataset.filter(ds.field("g") == "a")).rows == 6


def test_its_files_are_cited_and_watched(tmp_path):
    path = write(tmp_path / "a.parquet", 2, x=[1, 2, 3])
    source = open_source(ds.dataset(tmp_path))
    assert source.locate(2) == (str(path), 2)
    assert sum(b.length for b in pickle.loads(pickle.dumps(source.blocks[0])).batches(["x"], 10)) == 3
    write(path, x=[1])
    with pytest.raises(DataError, match="changed"):
        source.inventory.verify()
