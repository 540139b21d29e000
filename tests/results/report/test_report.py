import re
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

import subfit
from subfit.cli.commands import cli
from tests.analysis.support import mixed, ordinal

MARKUP = '<b>a&b</b>"{{ 1 }}'
EXTRAS = ["effects", "influence", "calibration"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for key, value in self.attributes if key == name]


def report(folder, *arguments, **keys):
    result = subfit.fit(*arguments, output=folder / "fit.json", **keys)
    run = CliRunner().invoke(cli, ["report", str(folder / "fit.json"), "-o", str(folder / "page.html")])
    assert run.exit_code == 0, run.stderr
    page = Page(folder / "page.html")
    assert result.document.equation in page.text
    assert not {"script", "link", "img", "b"} & set(page.tags)
    assert page.values("href") == [f"#{name}" for name in page.values("id")]
    return page


def test_an_ordinal_report_has_every_section_and_shows_labels_as_text(tmp_path):
    frame = ordinal(2000).assign(copy=lambda f: f.x)
    frame.loc[frame.g == "c", "y"] = 0
    levels = ["low", MARKUP, "high", "top"]
    frame = frame.assign(y=[levels[y] for y in frame.y], g=frame.g.replace("b", MARKUP))
    keys = {"family": "cumulative", "levels": levels, "extras": [*EXTRAS, "equal_slopes"]}
    page = report(tmp_path, frame.rename(columns={"z": "<b>z"}), "y ~ .", **keys)
    sections = ["accuracy", "coefficients", "terms", "odds", "equal", "effects", "calibration", "influence"]
    assert page.values("id") == sections
    assert page.tags.count("figure") == 4
    for text in (f"a vs {MARKUP}", "<b>z", "separated", "aliased", "no subsampling error"):
        assert text in page.text


def test_a_mixture_report_shows_components_and_no_odds(tmp_path):
    page = report(tmp_path, mixed(1000), "y ~ x", family="mixture", components=[1, 2], extras=EXTRAS)
    assert "components" in page.values("id")
    assert "odds" not in page.values("id")
    assert "2 (chosen)" in page.text
    assert re.search(r"sigma[\d.]+ to [\d.]+", page.text)


def test_a_family_with_one_regression_shows_no_categories(tmp_path):
    keys = {"family": "poisson", "extras": EXTRAS, "method": "two_step", "sample_size": 500}
    page = report(tmp_path, ordinal(5000), "y ~ x", **keys)
    shown = page.text + subfit.load(tmp_path / "fit.json").summary()
    assert "category" not in shown and "(all)" not in shown


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
def test_a_subsampled_report_says_how_far_the_full_fit_is(formula, tmp_path):
    page = report(tmp_path, ordinal(20_000), formula, family="baseline", method="two_step", sample_size=1000)
    assert "a standard deviation, not a bound" in page.text
