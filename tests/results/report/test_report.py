import re
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

import subfit
from subfit.cli.commands import cli
from subfit.results.report.plots import Axis, ratio_forest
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
    sections = "outcome odds effects coefficients terms equal calibration influence accuracy"
    assert page.values("id") == sections.split()
    assert page.tags.count("figure") == 4
    for text in (f"a vs {MARKUP}", "<b>z", "separated", "aliased", "no subsampling error"):
        assert text in page.text


def test_a_mixture_report_shows_components_and_no_odds(tmp_path):
    page = report(tmp_path, mixed(1000), "y ~ x", family="mixture", components=[1, 2], extras=EXTRAS)
    assert "components" in page.values("id")
    assert "odds" not in page.values("id")
    assert "2 (chosen)" in page.text
    shares = re.findall(r"Segment \d\s+([\d.]+)% of the rows", page.text)
    assert [float(share) for share in shares] == pytest.approx([70, 30], abs=3)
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


def test_a_curve_and_its_band_are_drawn_where_the_margins_lie(tmp_path):
    frame = ordinal(2000).assign(y=lambda f: f.y > 1, flag=lambda f: np.where(f.flag, MARKUP, "no"))
    asked = [{"at": {"flag": [MARKUP, "no"], "z": [2.9, 1.1, 1.5, 2]}}, {"by": "flag"}]
    page = report(tmp_path, frame, "y ~ bs(z, df=4) * flag", family="baseline", margins=asked)
    assert page.tags.count("figure") == 1 and f"flag = {MARKUP}" in page.text
    band, curve = (np.array(re.findall(r"(\S+),(\S+)", each), float) for each in page.values("points")[:2])
    table = subfit.load(tmp_path / "fit.json").tidy("margins")
    own = table[(table.flag == MARKUP) & (table.request == 0) & table.category].sort_values("z")
    heights = [*own.ci_low, *own.ci_high[::-1], *own.estimate]
    drawn = np.vstack([band, curve[:4]])
    for places, values in zip(drawn.T, ([*own.z, *own.z[::-1], *own.z], heights), strict=True):
        assert np.corrcoef(places, values)[0, 1] > 1 - 1e-6
    assert f"{100 * table.estimate.iloc[-1]:.1f}%" in page.text
    assert f"{frame.y.sum():,}{100 * frame.y.mean():.1f}%" in page.text


def test_a_curve_has_a_gap_where_there_is_no_prediction(tmp_path):
    frame = ordinal(200).query("abs(x) > 0.3").assign(y=lambda f: f.x > 0)
    page = report(tmp_path, frame, "y ~ x", family="baseline", margins=[{"at": {"x": [-2, -1, 0, 1, 2]}}])
    assert page.tags.count("polyline") == 2 and "separated" in page.text


def test_odds_ratios_are_in_view_and_a_large_factor_is_folded_away(tmp_path):
    frame = ordinal(3000).assign(
        shop=lambda f: [f"{MARKUP}{n % 30}" for n in f.index], site=lambda f: f.index // 50
    )
    page = report(
        tmp_path, frame, "y ~ x + g + shop", family="cumulative", clusters="site", extras=["effects"]
    )
    in_view = re.sub(r"<details>.*?</details>", "", (tmp_path / "page.html").read_text("utf-8"), flags=re.S)
    ratio = subfit.load(tmp_path / "fit.json").tidy("odds_ratios").odds_ratio[0]
    assert f"<strong>{ratio:.3f}</strong>" in in_view and "h vs a" in in_view
    assert "shop[" not in in_view and page.text.count("shop: 29 ") == 3
    assert "clusters" in page.values("id") and "site601.67%" in page.text


def test_a_count_has_rate_ratios_and_a_bar_for_each_value(tmp_path):
    frame = ordinal(1000).assign(w=lambda f: f.z.round())
    page = report(tmp_path, frame, "y ~ x", family="poisson", frequency_weights="w")
    histogram = subfit.load(tmp_path / "fit.json").document.histogram
    assert "Rate ratios" in page.text and "multiplies the mean of y" in page.text
    assert histogram.edges == [-0.5, 0.5, 1.5, 2.5, 3.5] and page.values("class").count("bar column") == 4
    np.testing.assert_allclose(histogram.shares, [0, *frame.groupby("y").w.sum() / frame.w.sum(), 0])


def test_ticks_have_the_digits_that_tell_them_apart():
    seconds, shares = Axis(1.7e9, 1.7e9 + 100), Axis(-0.01, 0.32)
    assert [float(seconds.label(tick)) for tick in seconds.ticks] == seconds.ticks
    assert [shares.label(tick, percent=True) for tick in shares.ticks] == ["0%", "10%", "20%", "30%"]
    ratios = ratio_forest([0.3, 3, 0.0, None])
    assert ratios.ticks == [0.5, 1, 2] and ratios(2) - ratios(1) == pytest.approx(
        ratios(1) - ratios(0.5), abs=0.02
    )
