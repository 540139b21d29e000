"""The compiled pass against plain NumPy, on random tables, formulas and types."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from subfit.design.encoding.columns import Columns, Shape
from subfit.design.encoding.design import Variables, build_design
from subfit.design.formula.parse import parse_formula
from subfit.families.mixture import NormalMixture
from subfit.inference.errors import Robust, Survey
from subfit.numerics.kernel import MAX_RATE
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample, generator, stream, uniforms
from subfit.numerics.scoring import Leverage, Scorer, aim
from subfit_io.formats import open_source
from tests.families.terms import derivatives, log_density
from tests.support import assert_close
from tests.tables import LINKS, link

TYPES = ["float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "uint16", "uint64"]
TERMS = ["a", "b", "c", "d", "e", "g", "h", "k", "a:b", "I(c * c)", "a:k", "g:k"]
LEVELS = {"g": 9, "h": 12, "k": 3}


def problem(seed):
    """A model, a theta, a batch that starts inside Arrow's buffers, and that batch as a frame."""
    random = np.random.default_rng(seed)
    name, size = [*LINKS, "mixture"][seed % 5], int(random.integers(2, 6))
    rows = int(random.choice([287, 288, 289, 576, 1500])) + 3
    columns = {x: random.integers(5, size=rows).astype(random.choice(TYPES)) for x in "abcde"}
    columns |= {
        f: np.char.add("l", random.integers(10, 10 + n, size=rows).astype(str)) for f, n in LEVELS.items()
    }
    columns["w"] = random.choice([0, 0.5, 1, 3], rows)
    columns["y"] = random.normal(size=rows) if name == "mixture" else random.integers(size, size=rows)
    gaps = {x: random.random(rows) < random.choice([0, 0.02]) for x in columns}
    table = pa.table({x: pa.array(values, mask=gaps[x]) for x, values in columns.items()}).slice(3)

    terms = [term for term in TERMS if random.random() < 0.6] or ["a"]
    keys = {}
    if name != "mixture":
        keys = {"shared": [term for term in terms if random.random() < 0.5]}
        keys["extra_terms"] = {j: ["I(d * e)"] for j in range(1, size - 1, 2)}
    source = open_source(table)
    family = NormalMixture(size, 1.5) if name == "mixture" else link(name, size)
    variables = Variables(parse_formula("y ~ " + " + ".join(terms), source.schema, **keys), type(family), "w")
    batch = next(source.blocks[0].batches(variables.columns, rows))
    design = build_design(variables, variables.count(batch, complete=True), levels=None)
    change = np.eye(len(design.columns))
    change[design.dense[-1], : design.dense[-1]] = random.normal(size=design.dense[-1]) * (seed % 2)
    model = Model(Matrix(design, change), family)
    theta = random.normal(size=model.size) * 0.003
    theta[model.index[:, 0]] += np.linspace(-2, 2, family.predictors)
    return name, model, theta, batch, table.select(variables.columns).to_pandas()


def design_column(name, frame):
    values = np.ones(len(frame))
    for part in [] if name == "Intercept" else name.split(":"):
        if "[" in part:
            values *= frame[part[0]] == part[-4:-1]
        else:
            values *= frame.select_dtypes("number").astype(float).eval(part.removeprefix("I"))
    return np.asarray(values)


def reference(model, theta, frame):
    """The usable rows, X, each row's Z, and its terms."""
    used = frame.dropna().query("w > 0")
    x = model.matrix.change @ [design_column(each.name, used) for each in model.matrix.design.columns]
    z = np.zeros((len(used), model.family.predictors, model.size))
    for number, parameter in enumerate(model.parameters):
        z[:, list(parameter.predictors), number] = x[parameter.column][:, None]
    return used, x, z, derivatives(model.family, (z @ theta).T, used.y.to_numpy())


@pytest.mark.parametrize("seed", range(40))
def test_sums_and_tallies(seed):
    name, model, theta, batch, frame = problem(seed)
    used, x, z, terms = reference(model, theta, frame)
    errors, w = Survey() if seed % 3 else Robust(), used.w.to_numpy()
    scores = np.einsum("njd,jn->dn", z, terms.score)
    y = used.y.to_numpy(float if name == "mixture" else int)
    expected = {
        "value": log_density(name, terms.eta, y, 1.5) @ w,
        "gradient": scores @ w,
        "information": np.einsum("n,njd,njk,nke->de", w, z, terms.curvature, z, optimize=True),
        "meat": scores * w**errors.sums.meat.power @ scores.T,
    }
    layout, (rows, encoded) = model.layout(errors.sums), model.matrix.encode(batch)
    swept, tally = model.sweep(theta, layout).batch(batch)
    for totals in (layout.totals(swept.sums), model.totals(theta, errors.sums, rows)):
        for key, value in expected.items():
            assert_close(getattr(totals, key), value, 1e-11 * np.abs(value).max())
    assert_close(model.matrix.gram(rows, w), x * w @ x.T, 1e-9 * np.abs(x).max() ** 2)
    assert rows.position.tolist() == used.index.tolist()
    for each in (tally, encoded):
        assert each.missing_by_column == {key: n for key, n in frame.isna().sum().items() if n}
        assert (each.used, each.zero_weight) == (len(frame.dropna()), (frame.dropna().w == 0).sum())
        assert (each.weight_sum, each.weight_squares) == (w.sum(), w @ w)
        assert each.class_counts.tolist() == ([] if name == "mixture" else np.bincount(y).tolist())


@pytest.mark.parametrize("seed", range(5))
def test_rows_with_no_weight_add_nothing_however_large_their_values(seed):
    _, model, theta, _, frame = problem(seed)
    frame, layout = frame.dropna(), model.layout(Robust().sums)
    numeric = [x for x in frame.select_dtypes("number") if x != "w" and (x != "y" or seed == 4)]
    wild = frame.astype(dict.fromkeys(numeric, float))
    wild.loc[wild.w == 0, numeric] = 9e74  # a product of two is still allowed
    batches = [next(open_source(f).blocks[0].batches(list(frame), len(frame))) for f in (frame, wild)]
    expected, found = (model.sweep(theta, layout).batch(batch)[0].sums for batch in batches)
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_sampled_rows_and_their_rates(seed):
    name, model, theta, batch, frame = problem(seed)
    used, x, _, terms = reference(model, theta, frame)
    rows = model.matrix.encode(batch)[0]
    sample = Sample(rows, np.ones(len(rows)))
    leverage = Leverage.learn(model.matrix, sample, generator(seed))
    sampling = aim(model, leverage, sample, theta, 0.3, 0.2).replace(stream=stream(seed, 1))
    scorer = Scorer(model.sweep(theta, model.layout(None), sampling), 0.0, seed, 1, len(frame))
    drawn = scorer(batch)[1].sample()

    rates = sampling.value
    curvature = np.abs(np.einsum("njj->nj", terms.curvature)) @ rates.balance
    surprise = rates.balance @ terms.score**2 if name == "mixture" else np.expm1(-terms.log_density)
    reach = rates.per_leverage + rates.per_curvature * curvature + rates.per_surprise * surprise
    rate = used.w.to_numpy() * (rates.floor + np.square(leverage.projection @ x).sum(axis=0) * reach)
    kept = uniforms(seed, 1, used.index.to_numpy()) < np.minimum(rate, MAX_RATE)
    assert 0.15 < kept.mean() < 0.4
    assert drawn.rows.position.tolist() == used.index[kept].tolist()
    assert_close(drawn.probability, np.minimum(rate[kept], 1), 1e-6)
    assert_close(model.matrix.expanded(drawn.rows), x[:, kept], 1e-11 * np.abs(x).max())


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_matrixs_columns_are_read_wherever_they_lie(kind, step):
    values = np.random.default_rng(0).integers(100, size=(2000, 3)).astype(kind)[::step, 1]
    columns = Columns(Shape(2, 0, 0), np.arange(len(values)))
    columns.add(1, values)
    assert columns.draw(np.ones(1), 0).kept[1].tolist() == values.tolist()


def test_more_rows_than_were_planned_for_are_all_kept():
    _, model, theta, batch, _ = problem(0)
    rows = model.matrix.encode(batch)[0][np.arange(5000) % 100]
    rows = replace(rows, position=np.arange(5000))
    swept = model.sweep(theta, model.layout(None)).rows(rows, np.array([1]), share=0.0)
    assert pd.Series(swept.kept[0], swept.position).equals(pd.Series(rows.dense[1], rows.position))
