"""`subfit.table` in each format, read back by a parser of that format; and maketables."""

import re
from functools import cache
from xml.etree import ElementTree

import maketables
import pytest
from markdown_it import MarkdownIt

import subfit
from subfit.text import align
from tests.analysis.support import ordinal

ODD = "<b>&amp; [a](b) *c* _d_ `e` |f\\| ~~g~~ $h$ 5% #{i}^ \\input{j}"


@cache
def results():
    frame = ordinal(600).assign(g=lambda frame: frame.flag.map({False: "!", True: ODD}), twin=lambda f: f.x)
    formulas = {"small": "y ~ x + twin", ODD: "y ~ x + g"}
    return {name: subfit.fit(frame, formula, family="cumulative") for name, formula in formulas.items()}


def cells(page):
    rows = ElementTree.fromstring(f"<page>{page}</page>").iter("tr")
    found = [[(cell.text or "", len(cell)) for cell in row] for row in rows]
    assert not any(children for row in found for _, children in row)
    return [[text for text, _ in row] for row in found]


def test_coefficients_line_up_and_text_stays_text():
    rows, large = cells(subfit.table(results(), "html")), results()[ODD]
    at = [row[0] for row in rows].index("x")
    assert rows[0] == ["term", "small", ODD]
    assert (rows[at][2], rows[at + 1][2]) == (f"{large.params['x']:#.4g}***", f"({large.bse['x']:#.3g})")
    assert (rows[at + 2], rows[at + 4][:2]) == (["twin", "aliased", ""], [f"g[T.{ODD}]", ""])
    assert ["Rows", "600", "600"] in rows
    markdown = MarkdownIt().enable(["table", "strikethrough"])
    assert cells(markdown.render(subfit.table(results(), format="markdown"))) == rows
    lines = [line for line in subfit.table(results()).splitlines()[:-2] if not line.startswith("--")]
    assert [line.split() for line in lines] == [" ".join(row).split() for row in rows]


def test_wide_characters_keep_the_columns_in_line():
    assert align([["term", "n"], ["東京", "1"], ["e\u0301", "2"]], 1).split("\n")[2:] == [
        "東京  1",
        "e\u0301     2",
    ]


def test_errors_that_clusters_cannot_measure_get_no_stars():
    frame = ordinal(600).assign(firm=lambda frame: frame.index % 5)
    result = subfit.fit(frame, "y ~ x + C(firm)", family="cumulative", clusters="firm")
    assert result.pvalues.filter(like="firm").min() < 0.001
    rows = cells(subfit.table([result], "html"))
    assert [term for term, cell in rows if "*" in cell and "Intercept" not in term] == ["x"]


def test_latex_has_no_command_of_the_users():
    text = subfit.table({**results(), "a\n\n--b": results()["small"]}, "latex")
    commands = set(re.findall(r"\\([a-z]+)", text))
    ours = {"begin", "end", "hline", "multicolumn", "footnotesize"}
    assert {command for command in commands if not command.startswith("text")} == ours
    rows = [re.sub(r"\\[&%$#_]", "", line) for line in text.splitlines() if line.endswith(r" \\")]
    assert {row.count("&") for row in rows} == {3} and not re.search(r"[%$#_^~<>|]|--", "".join(rows))


def test_a_list_is_numbered_and_other_input_is_refused():
    assert subfit.table(list(results().values())).split()[:3] == ["term", "(1)", "(2)"]
    for given, style, message in (([], "text", "list of results"), (["r.json"], "text", "subfit.load")):
        with pytest.raises(subfit.JobError, match=message):
            subfit.table(given, style)
    with pytest.raises(subfit.JobError, match="html, latex"):
        subfit.table(results(), "tex")


def test_maketables_takes_results():
    fits = [subfit.fit(ordinal(600), "y ~ x", family=family) for family in ("cumulative", "baseline")]
    table = maketables.ETable(fits, coef_fmt="b:.3f (ci95l:.3f)").df.droplevel(0)
    assert table.loc["x"].iloc[0] == f"{fits[0].params['x']:.3f} ({fits[0].conf_int().loc['x', 0]:.3f})"
    assert (
        table.loc["x \N{MULTIPLICATION SIGN} category=2"]
        .iloc[1]
        .startswith(f"{fits[1].params.loc['x', 2]:.3f}")
    )
    assert table.columns[0][0] == "y"
    assert list(table.loc["Observations"]) == ["600", "600"]
    assert "Log-likelihood" in maketables.ETable(fits).make(type="tex")
