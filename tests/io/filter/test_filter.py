import datetime as dt
import random

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from subfit_io.errors import DataError, JobError
from subfit_io.formats import open_source
from tests.io.reading import batches, carried, kept, labels, numbers, positions, write

DAYS = [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2, 3), None, dt.datetime(2020, 11, 12)]
TABLE = pa.table(
    {
        "x": [-1.5, np.nan, None, 2.0],
        "g": ["a`b", "and", None, "é"],
        "ok": [True, False, None, True],
        "net µ.x": pa.array([0.1, 0.2, 0.3, 0.4], pa.float32()),
        "class": [2**62, 2**62 + 1, None, 0],
        "day": pa.array(DAYS).cast(pa.date32()),
        "at": pa.array(DAYS, pa.timestamp("ns")),
        "local": pa.array(DAYS, pa.timestamp("s", "America/New_York")),
        "nested": [[1]] * 4,
    }
)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x != 2", [0]),
        ("not x == 2", [0]),
        ("-2 < x <= -1.5e0", [0]),
        ("x in [-1.5, +2]", [0, 3]),
        ("x not in (2, 3)", [0]),
        ("x > 0 OR\n g == 'and'", [1, 3]),
        ('g in ["a`b", "é"]', [0, 3]),
        ("ok", [0, 3]),
        ("ok == false", [1]),
        ("`net µ.x` == 0.1", [0]),
        ("x > `net µ.x`", [3]),
        (f"class == {2**62 + 1}", [1]),
        ("day >= '2020-01-02'", [1, 3]),
        ("day < '2020-01-02T01:00'", [0, 1]),
        ("day in [2020-11-12, 2020-01-01]", [0, 3]),
        ("at > 2020-01-02 and at < '9999-12-31'", [1, 3]),
        ("at == '2020-01-02T04:00+01:00'", [1]),
        ("at > day", [1]),
        ("local < '2020-01-02'", [0, 1]),
        ("x > 100", []),
        ("abs(x) + 1 > 2.5", [3]),
        ("-x^2 == -4 | x < 0 & ok", [0, 3]),
        ("not np.sqrt(x) > 5", [3]),
        ("(x > 0) + ok >= 1", [0, 3]),
        ("class % 10 == 5", [1]),
        ("class %% 10 %in% c(5) & (2 * class) %/% 2 > 0", [1]),
        ("class % 10 not in [4, 0]", [1]),
        ("not 1 // class == 7", [0, 1]),
        ("year(day) == 2020 and month(at) in [11]", [3]),
        ("hour(local) == 19 and year(local) == 2019", [0]),
        ("weekday(day) != 2", [1, 3]),
    ],
)
def test_rows_kept(text, rows):
    assert kept(TABLE, text) == rows


@pytest.mark.parametrize(
    "text",
    [
        *[
            "x = 1",
            "print(x) > 1",
            "x.real > 1",
            "x + 1",
            "x",
            "1 < 2",
            "x is None",
            "x & ok",
            "g in 'ab'",
        ],
        *["x > 1 # and ok", "g == f'{x}'", "x > 1j", "`x > 1", "x > 1" + "0" * 400, "x > 1\0"],
        pytest.param("(" * 500 + "ok" + ")" * 500, id="brackets"),
        pytest.param("not " * 20_000 + "ok", id="deep"),
        pytest.param("ok or " * 20_000 + "ok", id="long"),
    ],
)
def test_other_syntax_is_refused(text):
    with pytest.raises(JobError, match=r"data\.filter"):
        open_source(TABLE, text)


def test_a_filter_is_never_run(tmp_path):
    with pytest.raises(JobError):
        open_source(TABLE, f"open({str(tmp_path / 'made')!r}, 'w') == 1")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dya > 1", "Did you mean 'day'"),
        ("g == EWR", "Text needs quotes"),
        ("g == 1", "holds text"),
        ("x == '1'", "holds numbers"),
        ("day > '01/02/2020'", "ISO date"),
        ("x < g", "another type"),
        ("nested == 1", "cannot compare 'nested'"),
        ("g + 1 > 2", "holds text"),
        ("day + 1 > 2", r"year\(day\)"),
        ("year(x) == 1", "dates or timestamps"),
    ],
)
def test_a_filter_must_suit_the_columns(text, message):
    with pytest.raises(DataError, match=message):
        open_source(TABLE, text)


def test_every_view_of_a_batch_is_filtered():
    source = open_source(TABLE, "x > 0")
    (batch,) = batches(source, ["g"])
    assert (batch.length, batch.scanned, batch.where(0)) == (1, 4, "row 3")
    assert (labels(source, "g"), numbers(source, "ok"), carried(source, "nested")) == (["é"], [1], [[1]])


def test_pruning_keeps_positions_and_forgives_pruned_files(tmp_path):
    write(tmp_path / "year=2019" / "a", x=["old", "old"])
    write(tmp_path / "year=2020" / "a", x=[1, 2, 3], new=[1, 2, 3])
    source = open_source(tmp_path, "year >= 2020 and x > 1")
    assert (source.rows, source.sizes, positions(source), numbers(source, "new")) == (5, [3], [3, 4], [2, 3])
    with pytest.raises(DataError, match="No rows are left"):
        open_source(tmp_path, "year > 2020")


@pytest.mark.parametrize(
    ("type_", "first"),
    [(pa.int8(), 100), (pa.int64(), 2**63 - 30), (pa.int64(), -(2**63)), (pa.uint64(), 2**64 - 30)]
    + [(pa.decimal128(38, 0), first) for first in (2**60, 10**30)],
)
def test_whole_numbers_keep_every_digit(type_, first):
    ids = range(first, first + 20)
    table = pa.table({"id": pa.array([*ids, None], type_)})
    for text, holds in {
        "id % 10 < 8": lambda n: n % 10 < 8,
        "id * 2654435761 % 7 > 2": lambda n: n * 2654435761 % 7 > 2,
        f"(id - 3) // 2 == {first // 2}": lambda n: (n - 3) // 2 == first // 2,
        "-id % 3 == id**2 % 3": lambda n: -n % 3 == n**2 % 3,
        "id % (id % 3) != 1": lambda n: n % 3 and n % (n % 3) != 1,
    }.items():
        assert kept(table, text) == [row for row, n in enumerate(ids) if holds(n)], text


def test_arithmetic_and_parts_of_dates_prune_folders(tmp_path):
    for day, shard in [("1969-12-31", 1), ("2020-01-01", 2), ("2020-06-01", 3)]:
        write(tmp_path / f"day={day}" / f"shard={shard}" / "a", x=[1, 2])
    for text, rows in [("year(day) == 1969", [0, 1]), ("shard % 2 == 0 and x * shard > 2", [3])]:
        source = open_source(tmp_path, text)
        assert (source.sizes, positions(source)) == ([2], rows)


def test_random_filters_agree_with_sql(tmp_path):
    rng = random.Random(0)
    parts = []
    for k in [0, 1, 2, None]:
        columns = {"x": rng.choices([-1, 0, 1, None], k=20), "g": rng.choices(["a", "b", None], k=20)}
        write(tmp_path / f"k={'__HIVE_DEFAULT_PARTITION__' if k is None else k}" / "a", **columns)
        parts.append(pa.table(columns | {"k": pa.array([k] * 20, pa.int64())}))
    truth = duckdb.from_arrow(pa.concat_tables(parts).append_column("i", pa.array(range(80))))

    def draw(depth):
        if depth:
            return (
                f"{rng.choice(['', 'not '])}({draw(depth - 1)} {rng.choice(['and', 'or'])} {draw(depth - 1)})"
            )
        sign = rng.choice(["<", "<=", "==", "!=", ">", ">="])
        return rng.choice(
            [
                f"x {sign} 0",
                f"1 {sign} k",
                f"g {sign} 'a'",
                f"x {sign} k",
                "k not in (0, 2)",
                f"(k + 1) % 2 {sign} 0",
                f"abs(x) * k {sign} k - 1",
            ]
        )

    for _ in range(60):
        text = f"{draw(rng.randrange(4))} or k == 0 and x == 1"
        assert kept(tmp_path, text) == sorted(i for (i,) in truth.filter(text).select("i").fetchall()), text


def ranked(values, order):
    codes = pa.array([order.index(value) for value in values])
    return pa.DictionaryArray.from_arrays(codes, order, ordered=True)


@pytest.mark.parametrize("holder", ["files", "row groups", "chunks"])
def test_categories_are_ranked_only_by_an_order_that_all_the_data_share(tmp_path, holder):
    def data(order):
        parts = [ranked(["low", "high"], ["low", "mid", "high"]), ranked(["mid", "high"], order)]
        table = pa.table({"g": pa.chunked_array(parts)})
        if holder == "row groups":
            return write(tmp_path / "all.parquet", row_group_size=2, g=table["g"])
        return table if holder == "chunks" else [write(tmp_path / str(n), g=g) for n, g in enumerate(parts)]

    assert kept(data(["mid", "high"]), 'g > "mid"') == [1, 3]
    assert kept(data(["high", "mid", "low"]), 'g == "mid"') == [2]
    with pytest.raises(
        DataError, match="cannot rank 'g': the data order it both as 'low', 'mid', 'high' and"
    ):
        kept(data(["high", "mid", "low"]), 'g > "mid"')


def test_an_order_that_only_some_files_declare_is_not_replaced_by_the_alphabet(tmp_path):
    write(tmp_path / "a.parquet", g=ranked(["low", "high"], ["low", "mid", "high"]))
    write(tmp_path / "b.parquet", g=["mid", "high"])
    assert kept(tmp_path, 'g in ["mid", "high"]') == [1, 2, 3]
    with pytest.raises(DataError, match="cannot rank 'g': the files do not keep the order"):
        kept(tmp_path, 'g >= "mid"')


@pytest.mark.parametrize("text", ["2 * x %% 3 == 1", "x + 1 %in% c(3)", "ok ^ (x > 0) == 1"])
def test_what_r_or_pandas_would_read_otherwise_is_refused(text):
    with pytest.raises(JobError, match=r"Add brackets|exclusive or"):
        open_source(TABLE, text)
