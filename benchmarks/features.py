"""Times every feature from each kind of input, through Python and through the command.

python -m benchmarks.features FOLDER [--rows N] [--inputs parquet csv ...] [--features fit by ...]

Python's times are in one process, after a call on a few rows. The command's are whole processes.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from distributed import LocalCluster

import subfit
from subfit.job.validation import nest

INPUTS = ("parquet", "csv", "zarr", "memory", "cluster")
NUMBERS = "np.log(income) + age + " + " + ".join(f"x{k}" for k in range(6))
PLAIN = {"family": "cumulative", "formula": f"rating ~ {NUMBERS} + plan + region"}
FITS = {
    "fit": PLAIN,
    "exact": PLAIN | {"method": "exact"},
    "two_step": PLAIN | {"method": "two_step", "sample_size": 20_000},
    "spline": PLAIN | {"formula": PLAIN["formula"].replace("age", "bs(age, df=5)")},
    "counts": {"family": "negative_binomial", "formula": f"calls ~ {NUMBERS} + plan + offset(np.log(years))"},
    "mixture": {"family": "mixture", "formula": "spend ~ x0 + x1 + x2", "components": 2, "membership": "age"},
    "clusters": PLAIN | {"clusters": "store"},
    "by": PLAIN | {"formula": f"rating ~ {NUMBERS} + plan", "by": "region"},
    "models": {"family": "cumulative"},
}
MODELS = {"small": "rating ~ age", "middle": f"rating ~ {NUMBERS}", "large": PLAIN["formula"]}
CURVE = {"at": {"age": list(range(20, 80, 5))}, "by": "plan"}
QUESTIONS = {
    "predict": lambda result, data, out, **keys: result.predict(data, output=out, **keys),
    "intervals": lambda result, data, out, **keys: result.predict(data, output=out, interval=True, **keys),
    "evaluate": lambda result, data, out, **keys: result.evaluate(data, **keys),
    "margins": lambda result, data, out, **keys: result.margins(data, **CURVE, **keys),
    "effects": lambda result, data, out, **keys: result.effects(data, **keys),
}
IN_A_JOB = {"margins": {"margins": CURVE}, "effects": {"extras": "effects"}}
"""The command gives these only with a fit."""
OF_RESULTS = {
    "report": lambda folder: subfit.load(folder / "fit.json").report(folder / "out.html"),
    "compare": lambda folder: subfit.compare(subfit.load(folder / "models.json")),
}


def customers(rows):
    random = np.random.default_rng(1)
    x, age = random.standard_t(8, (6, rows)).astype(np.float32), random.integers(18, 90, rows, np.int16)
    plan, region, store = (np.array(size * random.random(rows) ** 1.5, int) for size in (7, 30, rows // 100))
    income, years = random.lognormal(10, 0.8, rows).round(2), random.uniform(0.1, 5, rows).round(3)
    eta = np.linspace(-0.3, 0.3, 6) @ x + 0.01 * age + np.sin(plan) / 3 + np.cos(region) / 4 - 0.5
    second = random.logistic(size=rows) < (age - 50) / 20
    return pa.table(
        {
            "rating": np.digitize(eta + random.logistic(size=rows), [-1.5, 0, 1, 2.5]).astype(np.int8),
            "calls": random.poisson(years * np.exp(eta / 2) * random.gamma(2, 0.5, rows)),
            "spend": (np.where(second, 3 + x[0], x[1] - x[2]) + random.normal(size=rows)).round(3),
            "income": pa.array(income, mask=random.random(rows) < 0.03),
            "age": age,
            "years": years,
            **{f"x{k}": values for k, values in enumerate(x)},
            "plan": pa.array([f"plan {k}" for k in range(7)]).take(plan),
            "region": pa.array([f"region {k}" for k in range(30)]).take(region),
            "store": store,
        }
    )


def write(folder, rows):
    """Parquet and CSV as DuckDB writes them."""
    folder.mkdir(parents=True)
    table = customers(rows)
    for suffix in ("parquet", "csv"):
        getattr(duckdb.from_arrow(table), f"write_{suffix}")(str(folder / f"rows.{suffix}"))
    group = zarr.open_group(folder / "rows.zarr", mode="w")
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = column.to_numpy()
        values = values.astype(np.dtypes.StringDType()) if values.dtype == object else values
        group.create_array(name, data=values, chunks=(250_000,))
    subfit.fit(table, **PLAIN, output=folder / "fit.json")
    subfit.fit_many(table, MODELS, family="cumulative", output=folder / "models.json")


def in_python(feature, folder, data, **compute):
    if feature in OF_RESULTS:
        OF_RESULTS[feature](folder)
    elif feature in QUESTIONS:
        QUESTIONS[feature](subfit.load(folder / "fit.json"), data, folder / "out.parquet", **compute)
    else:
        fit = partial(subfit.fit_many, models=MODELS) if feature == "models" else subfit.fit
        fit(data, **FITS[feature], **compute)


def by_command(feature, folder, data, **compute):
    result, options = folder / "fit.json", [f"--{key}={value}" for key, value in compute.items()]
    predict = ["predict", result, data, "-o", folder / "out.parquet", *options]
    words = {
        "predict": predict,
        "intervals": [*predict, "--interval"],
        "evaluate": ["evaluate", result, data, *options],
        "report": ["report", result, "-o", folder / "out.html"],
        "compare": ["compare", folder / "models.json"],
    }.get(feature, ["run", folder / "job.yaml"])
    keys = FITS.get(feature, PLAIN) | IN_A_JOB.get(feature, {})
    job = nest({"path": str(data), **keys, **compute}) | ({"models": MODELS} if feature == "models" else {})
    (folder / "job.yaml").write_text(json.dumps(job))
    subprocess.run([sys.executable, "-m", "subfit", *words], check=True, capture_output=True)


def seconds(work):
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.2f}"


def time_input(kind, features, small, folder):
    """For each feature, Python's seconds and then the command's."""
    cluster = kind == "cluster" and LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster or nullcontext():
        compute = {"scheduler": cluster.scheduler_address} if cluster else {}
        warm, data = (
            each / f"rows.{kind if kind in ('csv', 'zarr') else 'parquet'}" for each in (small, folder)
        )
        if kind == "memory":
            warm, data = (pq.read_table(each).to_pandas() for each in (warm, data))
        cells = {}
        for feature in features:
            if feature in OF_RESULTS and kind != "parquet":
                continue
            in_python(feature, small, warm, **compute)
            ways = (in_python,) if kind == "memory" else (in_python, by_command)
            cells[feature] = " / ".join(
                seconds(partial(way, feature, folder, data, **compute)) for way in ways
            )
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--inputs", nargs="+", default=INPUTS)
    parser.add_argument("--features", nargs="+", default=[*FITS, *QUESTIONS, *OF_RESULTS])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    folders = [options.folder.absolute() / f"customers-{rows}" for rows in (1000, options.rows)]
    for each, rows in zip(folders, (1000, options.rows), strict=True):
        if not each.exists():
            write(each, rows)
    columns = [time_input(kind, options.features, *folders) for kind in options.inputs]
    print(f"| Feature | {' | '.join(options.inputs)} |\n|---|{'--:|' * len(columns)}")
    for feature in options.features:
        print(f"| {feature} | {' | '.join(cells.get(feature, '') for cells in columns)} |")
