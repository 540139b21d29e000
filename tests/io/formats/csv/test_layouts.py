"""Headers, rows and encodings."""

import gzip
import zipfile

import pytest

from subfit_io.errors import DataError, JobError
from subfit_io.formats import open_source
from tests.io.reading import columns, labels, numbers, write

ROWS = "".join(f"{n % 2},{n}.5,a\n" for n in range(30))
CLEAN = "y,x,g\n" + ROWS
VALUES = {"y": [0, 1] * 15, "x": [n + 0.5 for n in range(30)], "g": ["a"] * 30}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        CLEAN + "\n\n  \n\x1a",
        "\n\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\r\n", 9),
        CLEAN.replace("\n", "\r\n").replace("\r\n", "\n", 9),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", " ; "),
        CLEAN.replace("\n", ",,\n"),
        "y,x,g,\n" + ROWS,
        "y,x,g\n" + ROWS.replace("\n", ",\n"),
        "Sales by region\n\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "# a note\n# another\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sales, by region\n" + CLEAN.replace(",", "\t"),
    ],
)
def test_the_same_table(save, text):
    assert columns(save(text)) == VALUES


@pytest.mark.parametrize("delimiter", [";", "\t"])
@pytest.mark.parametrize("title", ["", "A title, with a comma\n"])
def test_decimal_commas_are_not_taken_for_delimiters(save, delimiter, title):
    text = title + "a;b;c\n" + "1,5;2,5;3,5\n" * 30
    assert columns(save(text.replace(";", delimiter)), csv={"decimal": ","})["b"] == [2.5] * 30


def test_no_row_is_taken_for_a_comment_or_a_quotation(save):
    text = "g,x\n#1,1\n'a,2\nb',3\n5'10\",4\n"
    assert columns(save(text)) == {"g": ["#1", "'a", "b'", "5'10\""], "x": [1, 2, 3, 4]}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_cells_of_several_lines_are_never_cut(save, small_segments, newline):
    cells = [f'a{newline}{"b," * (n % 7)}{newline}"c"' for n in range(12)]
    rows = (f'{n},"{cell.replace(chr(34), chr(34) * 2)}"' for n, cell in enumerate(cells))
    assert columns(save(newline.join(["n,g", *rows]))) == {
        "n": list(range(12)),
        "g": [cell.replace(newline, "\n") for cell in cells],
    }


@pytest.mark.parametrize("line", [2, 3, 17, 32])
@pytest.mark.parametrize(("row", "fault"), [("1,2", "only 2 of"), ("1,2,3,4", "more cells than")])
def test_a_ragged_row_is_named(save, line, row, fault, scratch):
    lines = CLEAN.splitlines()
    lines.insert(line - 1, row)
    with pytest.raises(
        DataError, match=f"Line {line} of .*/d.csv has {fault} the header's 3 columns: '{row}'"
    ):
        open_source(save("\n".join(lines)))
    assert list(scratch.iterdir()) == []


def test_lines_are_counted_across_segments(save, small_segments):
    with pytest.raises(DataError, match="Line 36 of"):
        open_source(save("Title\n" + CLEAN + '\n1,2,"a\nb"\n1,2\n'))
    with pytest.raises(DataError, match=r"line 32 has the bytes '.*\\xe9.*data.csv.encoding"):
        open_source(save((CLEAN + "1,2,é\n").encode("cp1252")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + '1,2,"a\n' + ROWS, "quote that is not closed"),
        (CLEAN + '1,2,"a', "quote that is not closed"),
        (CLEAN + '1,2,"a"b\n' + ROWS, "Line 32 .* text after a closing quote"),
        ('y,x,g\n1,2,"a\n' + ROWS, "quote"),
        ("id,y,x\n" + "".join(f"{n},1,2,5\n" for n in range(9)), "Line 2 .* more cells than"),
        ("Exported,today,10:00\n" + CLEAN, "on line 2, set data.csv.skip_rows to 1"),
        (ROWS, "look like data"),
        ("", "is empty"),
        ("y,x\n", "no rows"),
        (CLEAN.encode("utf-16-le"), "data.csv.encoding"),
        (b"PK\x03\x04\xff", "Excel workbook"),
        pytest.param(CLEAN + "1,2," + "a" * 3_000_000, "line 32 .* is longer than", id="long"),
    ],
)
def test_a_fault_is_named(save, text, message):
    with pytest.raises(DataError, match=message) as caught:
        open_source(save(text), named=["y", "x"])
    assert "subfit-" not in str(caught.value)


def test_the_keys(save, small_segments):
    text = "a:b:c\ny:x:g\n" + "1:2:€é\n" * 30
    for encoding in ("cp1252", "utf-16-be", "gb18030"):
        found = columns(
            save(text.encode(encoding)), csv={"delimiter": ":", "skip_rows": 1, "encoding": encoding}
        )
        assert found["g"] == ["€é"] * 30
    assert columns(save("0\t1\n2\t3\n"), csv={"skip_rows": 0, "delimiter": "\\t"}) == {"0": [2], "1": [3]}
    for settings in ({"encoding": "rot13"}, {"encoding": "nonsense"}, {"delimiter": ",,"}):
        with pytest.raises(JobError, match=f"data.csv.{next(iter(settings))} is"):
            open_source(save(CLEAN), csv=settings)
    with pytest.raises(DataError, match=r"data.csv.text: .* no column 'G'. Did you mean 'g'"):
        open_source(save(CLEAN), csv={"text": ["G"]})


def test_odd_names(save):
    source = open_source(save('x,X,,"it\'s ""a""\nb",d,d\n1,2,3,4,5,6\n'))
    assert [numbers(source, name) for name in ("x", "X", 'it\'s "a"\nb')] == [[1], [2], [4]]
    assert source.index == {"__index_level_2__"}
    with pytest.raises(DataError, match=r"d\.csv has more than one column named 'd'"):
        source.require(["d"])


def test_one_column(save):
    assert columns(save("y\n1\n\n2\n")) == {"y": [1, None, 2]}


def test_many_files(save, tmp_path):
    save("x,g\n1,a\n", "t/k=01/part-2.csv")
    save("x,g\n", "t/k=01/part-3.csv")
    last = save(gzip.compress(b"g;x;z\nb;2.5;0\nc;3;0\n"), "t/k=02/part-1.csv.gz")
    save("", "t/_SUCCESS")
    for path in (tmp_path / "t", f"{tmp_path}/t/*/*.csv*"):
        source = open_source(path, "x > 0")
        assert (numbers(source, "x"), labels(source, "k")) == ([1, 2.5, 3], ["01", "02", "02"])
        assert source.locate(2) == (str(last), 1)
        with pytest.raises(DataError, match=r"'z' is absent from .*part-2\.csv"):
            source.require(["z"])


def test_a_path_stays_a_path(save, tmp_path):
    save("x\n0\n", "a'1 b.csv")
    assert columns(save("x\n1\n", "a'[1] *.csv")) == {"x": [1]}
    save("x\n2\n", "a.txt")
    assert (
        columns(f"{tmp_path}/*.txt")
        == columns(save("x\n2\n", "export"), csv={"delimiter": ","})
        == {"x": [2]}
    )
    assert columns(write(tmp_path / "parquet.txt", x=[3]), csv={"decimal": ","}) == {"x": [3]}


def test_damaged_archives(save, tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*d\.csv\.gz"):
        open_source(save(gzip.compress(CLEAN.encode())[:-20], "d.csv.gz"))
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match="holds 2 files"):
        open_source(tmp_path / "d.zip")
    assert len(columns(save(gzip.compress(CLEAN.encode()) + gzip.compress(ROWS.encode()), "e.gz"))["x"]) == 60


def test_a_long_cell_near_the_top_does_not_hide_the_header(save):
    note = "line\n" * 30 + "end"
    assert columns(save(f'g;note\na;b\nc;"{note}"\n')) == {"g": ["a", "c"], "note": ["b", note]}


@pytest.mark.parametrize("row", ["1,2,5,", "1,2,5,NA", '1,"2,5",a,', "1,2,5,,"])
def test_a_surplus_cell_is_named_even_if_it_is_missing(save, row):
    with pytest.raises(DataError, match=f"Line 34 of .* more cells than the header's 3 columns: '{row}'"):
        open_source(save(CLEAN + '1,2,"a,\nb"\n' + row + "\n" + ROWS))


def test_columns_aligned_with_spaces(save):
    text = '# a note\n y   x  g \r\n 1 2.5  "a  b"\r\n10   3  c\r\n'
    assert columns(save(text, "d.dat")) == {"y": [1, 10], "x": [2.5, 3], "g": ["a  b", "c"]}
    assert columns(save("y  x\n 1 2\n3  4\n")) == {"y": [1, 3], "x": [2, 4]}
    assert columns(save("y x g\n1  a\n2 3 b\n"), csv={"delimiter": " "})["x"] == [None, 3]


def test_one_column_is_not_split(save):
    cities = "\nNew York\nLos Angeles\n"
    assert columns(save("city" + cities)) == {"city": ["New York", "Los Angeles"]}
    assert list(open_source(save("home city" + cities), named=["home city"]).types) == ["home city"]
    assert numbers(open_source(save("x\n1,5\n2,5\n"), csv={"decimal": ","}, named=["x"]), "x") == [1.5, 2.5]


def test_commas_in_names_beside_decimal_commas(save):
    found = columns(save("price, net;weight, kg\n1,5;2,5\n3,5;4,5\n"), csv={"decimal": ","})
    assert found == {"price, net": [1.5, 3.5], "weight, kg": [2.5, 4.5]}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header_is_no_level(save, mark):
    with pytest.raises(DataError, match=r"d\.csv repeats its header"):
        open_source(save(f"{mark}y,g\nyes,a\nno,b\n" * 2))
    assert columns(save("A,B\nA,B\nB,B\n"), csv={"text": ["A", "B"]})["A"] == ["A", "B"]
    assert columns(save("A,B\nA,A\nB,B\n"))["A"] == ["A", "B"]


def test_a_total_is_kept_and_named(save, small_segments):
    source = open_source(save(CLEAN + ",Grand Total,7\n"))
    ((code, message),) = source.inventory.notices()
    assert (source.rows, code, "'Grand Total'" in message) == (31, "total_row", True)
    assert open_source(save("g,x\nTotal,1\na,2\n")).inventory.notices() == []
