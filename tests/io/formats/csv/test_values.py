"""A column's type, wherever in the file the cell that decides it lies."""

import datetime as dt

import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import carried, columns, numbers


@pytest.fixture(params=[200, 1 << 20], ids=["in segments", "whole"])
def column(request, save, monkeypatch):
    monkeypatch.setattr("subfit_io.formats.csv.segments.SEGMENT_BYTES", request.param)

    def column(cells, **settings):
        source = open_source(save("ok;v\n" + "".join(f"1234;{cell}\n" for cell in cells)), csv=settings)
        assert numbers(source, "ok") == [1234] * len(cells)
        return carried(source, "v")

    return column


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [
        ("1", "2.5", (1.0, 2.5)),
        ("1", "1e+05", (1.0, 1e5)),
        ("NA", "7", (None, 7)),
        ("", "a", (None, "a")),
        ("1", '"NA"', (1, None)),
        ("DE", '"NA"', ("DE", "NA")),
        (" 1.5 ", " NA", (1.5, None)),
        ("1234", "01234", ("1234", "01234")),
        ("1", "12345678901234567890123", ("1", "12345678901234567890123")),
        ("yes", "no", ("yes", "no")),
        ("F", "T", ("F", "T")),
        ("TRUE", "false", (True, False)),
        ("True", "maybe", ("True", "maybe")),
        ("2020-01-01", "2020-01-01 08:00:00", (dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, 8))),
        ("2020-01-01", "never", ("2020-01-01", "never")),
        ("01/02/2020", "01.02.2020", ("01/02/2020", "01.02.2020")),
    ],
)
def test_a_late_cell_has_its_say(column, early, late, values):
    found = column([early] * 30 + [late] * 30)
    assert [(value, type(value)) for value in found] == [(v, type(v)) for v in values for _ in range(30)]


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("n/a", r"data.csv.missing to \['NA', 'n/a'\]"),
        ("#DIV/0!", "data.csv.missing"),
        ("1,5", "data.csv.decimal to ','"),
        ("1,234", "decimal comma.*thousands"),
        ("1,234.5", "without thousands separators"),
        ("1 234", "without thousands separators"),
        ("$12", "plain number"),
        ("\u22121", "plain number"),
        ("<5", "plain number"),
    ],
)
def test_a_stray_cell_among_numbers_is_named(column, cell, advice):
    with pytest.raises(
        DataError, match=f"'v' of .*d.csv holds numbers, but row 40 .*{advice}.*data.csv.text"
    ):
        column([*range(40), cell, 1])


@pytest.mark.parametrize("cells", [["NULL"] * 50 + [1, 2], ["12%", "3%"], ["1.234,5"], ["(1.5)", "2-"]])
def test_numbers_never_become_a_factor_unasked(column, cells):
    with pytest.raises(DataError, match="holds numbers"):
        column(cells)
    assert column(cells, text=["v"]) == list(map(str, cells))


def test_words_with_an_odd_number_are_text(column):
    cells = ["a", "b", "9"] * 20
    assert column(cells) == cells


def test_missing_and_decimal(column):
    assert column(["-999", '"."', "", "1,5"], missing=["-999", "."], decimal=",") == [None, None, None, 1.5]
    assert column(["NA", "?"], missing=["?"]) == ["NA", None]
    with pytest.raises(DataError, match="thousands"):
        column(["1,5", "1.234"], decimal=",")


def test_points_beside_decimal_commas_are_in_doubt(save):
    path = save("price;count;x\n1,5;1.234;0.5\n2,25;12;1.25\n")
    assert set(open_source(path).problems) == {"price", "count"}
    assert numbers(open_source(path, csv={"decimal": "."}), "count") == [1.234, 12]


@pytest.mark.parametrize(
    "cell", ["31/01/2020", "1/31/20 8:00", "31.01.2020", "Jan 31, 2020", "31-Jan-20", "31JAN2020"]
)
def test_other_dates_are_not_compared_as_text_unasked(save, cell):
    path = save(f"x;on\n1;{cell}\n")
    with pytest.raises(DataError, match=r"'on' was read as text.*2024-01-31"):
        open_source(path, "on > '2020-01-01'")
    assert open_source(path, f"on == '{cell}'", csv={"text": ["on"]}).rows == 1


def test_values_that_never_repeat(save):
    times = [dt.datetime(2020, 1, 1) + dt.timedelta(minutes=n) for n in range(1200)]
    rows = "".join(f"a{n} , {n}, {time}\n" for n, time in enumerate(times))
    assert columns(save(f"id,n,t\n{rows} NA, NA, NA\n")) == {
        "id": [*(f"a{n}" for n in range(1200)), None],
        "n": [*range(1200), None],
        "t": [*times, None],
    }


def test_a_marker_counts_in_any_spelling(column, save):
    assert column(["-999.0", "1.5", "-999"], missing=["-999"]) == [None, 1.5, None]
    assert column(["-999,0", "1,5"], missing=["-999", "?"], decimal=",") == [None, 1.5]
    assert column(['"no; data"', "a"], missing=["no; data"]) == [None, "a"]


def test_padded_numbers_on_request(column, save):
    assert column(["01", "12", " 07"] * 20, numbers=["v"]) == [1, 12, 7] * 20
    assert numbers(open_source(save("m\n01\n"), numbers=["m"]), "m") == [1]
    with pytest.raises(DataError, match=r"data.csv.numbers: .* no column 'V'"):
        column(["01"], numbers=["V"])


def test_other_spellings_of_iso_times(column):
    assert column(["2024/02/14", "2024-02-15"]) == [dt.date(2024, 2, 14), dt.date(2024, 2, 15)]
    assert column(["2024-02-14 08:30:00 UTC"]) == [dt.datetime(2024, 2, 14, 8, 30, tzinfo=dt.UTC)]


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([f"{n}.5 kg" for n in range(30)], ["read_as_text"]),
        (["3 months", "6 months"] * 15, []),
        (["2024-01-31 08:30+00:00"] * 20 + ["2024-07-31 08:30+01:00"], ["read_as_utc"]),
        (["2024-01-31 08:30+00:00", "2024-01-31T08:30Z"], []),
    ],
)
def test_a_doubtful_reading_is_announced_once_used(save, cells, codes):
    source = open_source(save("n,v\n" + "".join(f"1,{cell}\n" for cell in cells)))
    assert source.inventory.notices() == []
    source.require(["v"])
    assert [code for code, _ in source.inventory.notices()] == codes
