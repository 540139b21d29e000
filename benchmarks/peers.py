"""One contender's whole process: `python -m benchmarks.peers NAME JOB`, with JOB in JSON.

It prints JSON: the seconds after its imports, and its estimates as [term, category or component, value]
in subfit's default conventions. Each imports only what it needs, as a user's script would.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow.parquet as pq

Estimates = list[tuple[str, int | None, float]]
CORES = len(os.sched_getaffinity(0))


def bare_read(path: str) -> None:
    """Decode every column in batches, on all cores, and do nothing else."""

    def read(task: tuple[Path, Any, int]) -> None:
        file, metadata, group = task
        text = [column.name for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        reader = pq.ParquetFile(
            file, metadata=metadata, read_dictionary=text, pre_buffer=False, buffer_size=1 << 14
        )
        for _ in reader.iter_batches(32768, [group], use_threads=False):
            pass

    files = sorted(Path(path).rglob("*.parquet")) or [Path(path)]
    footers = {file: pq.read_metadata(file) for file in files}
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(read, [(f, m, g) for f, m in footers.items() for g in range(m.num_row_groups)]))


def matrix(path: str) -> tuple[Any, Any, list[str]]:
    import pandas as pd

    frame = pq.read_table(path).drop_null().to_pandas()
    y = frame.pop("y").to_numpy()
    frame = pd.get_dummies(frame, prefix_sep="[T.", drop_first=True, dtype=float)
    return frame.to_numpy(float), y, ["Intercept", *(name + "]" * ("[" in name) for name in frame)]


def by_class(names: list[str], table: Any) -> Estimates:
    """From one row of coefficients for each class, intercept first."""
    return [
        (name, j, float(v))
        for j in range(1, len(table))
        for name, v in zip(names, table[j] - table[0], strict=True)
    ]


def sklearn(path: str, solver: str, tolerance: str = "1e-4") -> Estimates:
    from sklearn.linear_model import LogisticRegression

    x, y, names = matrix(path)
    fit = LogisticRegression(C=np.inf, solver=solver, tol=float(tolerance), max_iter=1000).fit(x, y)
    return by_class(names, np.column_stack([fit.intercept_, fit.coef_]))


def glum(path: str, family: str) -> Estimates:
    """Factors stay categorical, which glum never expands. Standard errors would cost it one more product."""
    from glum import GeneralizedLinearRegressor

    text = [field.name for field in pq.ParquetDataset(path).schema if field.type == "string"]
    table = pq.read_table(path, read_dictionary=text).drop_null()
    y, table = table["y"].to_numpy().astype(float), table.drop_columns("y")
    counts, offset = family == "poisson", None
    if counts:
        offset, table = np.log(table["years"].to_numpy()), table.drop_columns("years")
    if text:
        x = table.to_pandas().astype({name: float for name in table.column_names if name not in text})
        for name in text:
            x[name] = x[name].cat.reorder_categories(sorted(x[name].cat.categories))
    else:
        x = np.empty((len(y), table.num_columns), order="F")
        for column, out in zip(table.columns, x.T, strict=True):
            np.concatenate([chunk.to_numpy() for chunk in column.chunks], out=out)
    names = table.column_names
    del table
    keys = {"drop_first": True, "categorical_format": "{name}[T.{category}]", "copy_X": False}
    fit = GeneralizedLinearRegressor(family=family if counts else "binomial", alpha=0, **keys)
    fit.fit(x, y, offset=offset)
    names = fit.feature_names_ if text else names
    values = zip(["Intercept", *names], [fit.intercept_, *fit.coef_], strict=True)
    return [(name, None if counts else 1, float(value)) for name, value in values]


def statsmodels(path: str, family: str) -> Estimates:
    x, y, names = matrix(path)
    if family == "baseline":
        from statsmodels.discrete.discrete_model import MNLogit

        fit = MNLogit(y, np.column_stack([np.ones(len(y)), x])).fit(disp=False)
        return by_class(names, np.vstack([np.zeros(len(names)), fit.params.T]))
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    fit = OrderedModel(y, x, distr="logit").fit(method="bfgs", disp=False)
    return [(name, None, float(value)) for name, value in zip(names[1:], fit.params, strict=False)]


def spark(path: str) -> Estimates:
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    options = {"spark.driver.memory": "12g", "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    frame = (
        SparkSession.builder.master(f"local[{CORES}]").config(map=options).getOrCreate().read.parquet(path)
    )
    names = [name for name in frame.columns if name != "y"]
    features = VectorAssembler(inputCols=names, outputCol="features").transform(frame)
    fit = LogisticRegression(labelCol="y", family="multinomial").fit(features)
    table = np.column_stack([fit.interceptVector.toArray(), fit.coefficientMatrix.toArray()])
    return by_class(["Intercept", *names], table)


def main(name: str, job_file: str) -> None:
    job, (tool, *options) = json.loads(Path(job_file).read_text()), name.split()
    path, start = job["data"]["path"], perf_counter()
    if tool in ("statsmodels", "glum"):
        options = [job["model"]["family"]]
    tools: Any = {
        "bare": bare_read,
        "glum": glum,
        "sklearn": sklearn,
        "statsmodels": statsmodels,
        "spark": spark,
    }
    estimates = tools[tool](path, *options)
    print(json.dumps({"seconds": perf_counter() - start, "estimates": estimates}))


if __name__ == "__main__":
    main(*sys.argv[1:])
