import csv
import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subfit_io.errors import DataError, JobError
from subfit_io.storage.output import write_table

RISKY = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", "\r=x", " =x", "\uff1dx"]
HARMLESS = ["a=b", "-1.5", 'a,"b"\n=c']


@pytest.mark.parametrize("type_", [pa.string(), pa.large_binary(), pa.dictionary(pa.int8(), pa.string())])
def test_text_cannot_become_a_formula(tmp_path, type_):
    cells = [*RISKY, *HARMLESS, None]
    table = pa.table({"=name": pa.array(cells).cast(type_), "x": [-0.5] * len(cells)})
    write_table(tmp_path / "p.csv", table.schema, [table[:3], table[3:]])
    with (tmp_path / "p.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["'=name", "x"]
    assert rows == [[cell, -0.5] for cell in [*(f"'{cell}" for cell in RISKY), *HARMLESS, ""]]


@pytest.mark.parametrize("name", ["p.csv", "P.TSV", "p.csv.gz"])
def test_the_name_gives_the_format(tmp_path, name):
    table = pa.table({"x": [0.1 + 0.2, -1e-300], "b": [True, False], "on": [dt.date(2020, 1, 2)] * 2})
    write_table(tmp_path / name, table.schema, [table])
    frame = pd.read_csv(tmp_path / name, sep="\t" if "TSV" in name else ",")
    assert frame.to_dict("list") == table.to_pydict() | {"on": ["2020-01-02"] * 2}


def test_other_names(tmp_path):
    table = pa.table({"x": [[1]]})
    for name in ("p.xlsx", "p.json", "p.csv.zip", "p.gz"):
        with pytest.raises(JobError, match="format that its name says"):
            write_table(tmp_path / name, table.schema, [table])
    with pytest.raises(DataError, match="CSV cannot hold the column 'x'"):
        write_table(tmp_path / "p.csv", table.schema, [table])
    assert list(tmp_path.iterdir()) == []
    for name in ("p", "p.pq", "p.v2", "p.parquet.gzip"):
        write_table(tmp_path / name, table.schema, [table])
        assert pq.read_table(tmp_path / name).to_pydict() == {"x": [[1]]}


def test_a_failure_leaves_the_earlier_file(tmp_path):
    def tables():
        yield table
        raise KeyboardInterrupt

    table, path = pa.table({"x": [1]}), tmp_path / "p.csv"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, table.schema, tables())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])
