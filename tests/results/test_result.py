import base64
import json

import jsonschema
import numpy as np
import pyarrow as pa
import pytest

import subfit
import subfit.document
from subfit.analysis.restore import restore, restore_covariance
from subfit.document import Coefficient, json_schema
from subfit.simulate import Simulation
from subfit_io.formats import open_source
from tests.support import ROOT, column

SCHEMA = ROOT / "docs" / "result.schema.json"


@pytest.fixture(scope="module")
def table():
    """Has an aliased column, and a label that is markup and a terminal escape."""
    table = Simulation("cumulative", 2000, 2).block(0)
    labels = np.where(np.arange(2000) % 3, "<b>a&b</b>\x1b[2J", "!")
    return table.append_column("copy", table["x1"]).append_column("g", pa.array(labels))


@pytest.fixture(scope="module")
def result(table):
    return subfit.fit(table, "y ~ x1 + copy + g", family="cumulative")


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == json_schema(), "Run the command at the end of docs/results.md"


def test_saved_json_is_strict_and_loads_again(result, tmp_path):
    path = tmp_path / "new" / "r.json"
    result.save(path)
    saved = json.loads(path.read_text(), parse_constant=pytest.fail)
    jsonschema.validate(saved, json.loads(SCHEMA.read_text()))
    assert saved == result.to_dict() == subfit.load(path).to_dict()
    index = [c["status"] for c in saved["coefficients"]].index("aliased")
    assert set(saved["covariance"][index]) == {None}


def test_numbers_that_are_not_finite_become_null():
    coefficient = Coefficient(term="x", kind="slope", estimate=np.nan, z=np.inf)
    assert (coefficient.estimate, coefficient.z) == (None, None)


def test_tidy_keeps_the_types_of_labels(result):
    tidy = result.tidy()
    assert list(tidy.columns) == list(result.to_dict()["coefficients"][0])
    assert set(map(repr, tidy["category"])) == {"0", "1", "None"}
    np.testing.assert_array_equal(tidy["estimate"], column(result, "estimate"))


def test_displays_keep_labels_as_text(result):
    text, html = result.summary(), result._repr_html_()
    assert "<b>a&b</b>\\x1b[2J" in text and "\x1b" not in text
    assert "&lt;b&gt;a&amp;b&lt;/b&gt;" in html and "<b>" not in html
    lines = {line.split()[0]: line.split() for line in text.splitlines() if line}
    assert lines["copy"] == ["copy", "(all)", "aliased"]
    assert float(lines["x1"][2]) == pytest.approx(result.tidy().set_index("term").estimate["x1"], 1e-4)
    assert repr(result) == "<subfit.Result: cumulative, 5 coefficients, 2,000 rows, exact>"


def test_the_job_of_a_fit_in_memory_runs_again(result, table):
    again = subfit.run(result.to_dict()["job"], data=table)
    assert again.to_dict()["coefficients"] == result.to_dict()["coefficients"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model:\n  family: baseline", "not JSON"),
        (b"PAR1\xff\x00", "not JSON"),
        (b"[1]", "no format_version"),
        (b'{"format_version": 3}', "Upgrade subfit"),
        (b'{"format_version": 1}', "damaged result"),
    ],
)
def test_loading_something_else(tmp_path, content, message):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(subfit.DataError, match=message):
        subfit.load(tmp_path / "r.json")


def test_a_large_matrix_is_packed_in_text_and_comes_back_whole(monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    data = pa.table({"y": random.integers(3, size=500), "x": (x := random.normal(size=500)), "copy": 2 * x})
    result = subfit.fit(data, "y ~ .", family="baseline", method="two_step", sample_size=300)
    monkeypatch.setattr("subfit.document.base.PACKED_ABOVE", 2)
    result.save(path := tmp_path / "fit.json")
    written, whole = json.loads(path.read_text()), result.to_dict()
    jsonschema.validate(written, subfit.document.json_schema())
    lower = np.frombuffer(base64.b64decode(written["covariance"]["lower"]), "<f8")
    np.testing.assert_array_equal(lower, np.array(whole["covariance"], float)[np.tril_indices(6)])
    assert np.isnan(lower[-1]) and subfit.load(path).to_dict() == whole

    path.write_text(json.dumps(written | {"covariance": written["covariance"] | {"size": 10**6}}))
    with pytest.raises(subfit.DataError, match=r"damaged result.*size and its numbers disagree"):
        subfit.load(path)


@pytest.mark.parametrize("keys", [{"family": "cumulative"}, {"family": "mixture", "components": 2}])
def test_a_saved_result_keeps_the_digits_of_a_prediction_s_variance(tmp_path, keys):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 2000).round(3)
    y = x + random.normal(size=len(x)) + 6 * (random.random(len(x)) < 0.3)
    y = y if "components" in keys else np.digitize(y, [0, 1])
    variances = []
    for origin in (0, 1.7e9):
        subfit.fit({"y": y, "t": origin + 1000 * x}, "y ~ t", output=tmp_path / "fit.json", **keys)
        document = subfit.load(tmp_path / "fit.json").document
        restored = restore(document)
        with open_source({"t": [origin + 500.0]}) as source:
            batch = next(source.blocks[0].batches(["t"], 1))
        matrix = restored.model.matrix
        rows = matrix.working(matrix.design.encode_new(batch, unseen="error")[0])
        variances.append(restored.model.eta_covariance(restore_covariance(document, restored), rows))
    np.testing.assert_allclose(*variances, rtol=1e-4, atol=1e-9)
