"""`python -m benchmarks [WORKLOAD...]`: time subfit beside its peers and the bare read (Linux).

Prints a Markdown table. Data are written once to the data folder; the figures go there too, as results.json.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from benchmarks.contenders import Run, installed_commit, run_peer, run_subfit
from benchmarks.display import HEADER, plot, table_row
from benchmarks.workloads import WORKLOADS
from subfit import fit

PEERS = {"none": 0, "fastest": 1, "all": None}
EXACT = {"method": "exact"}
TWO_STEP = {
    f"subfit two_step {criterion}": {"method": "two_step", "criterion": criterion, "sample_size": 100_000}
    for criterion in ("uniform", "fmv_rs", "mv")
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--data", type=Path, default=Path(__file__).with_name("data"), help="Folder for the data.")
@click.option("--limit", default=180.0, help="Seconds after which a peer is stopped.")
@click.option("--peers", type=click.Choice(list(PEERS)), default="fastest")
@click.option("--baseline", metavar="COMMIT", help="Also time subfit as it was at this commit.")
@click.option("--plot", "image", type=Path, help="Also draw accuracy against time, to this file.")
def main(
    names: tuple[str, ...], data: Path, limit: float, peers: str, baseline: str | None, image: Path | None
) -> None:
    """Run these workloads, or all of them. All of them need 70 GB of disk and 22 GB of memory."""
    data.mkdir(parents=True, exist_ok=True)
    records = []
    print(HEADER)
    for name in names or WORKLOADS:
        for record in _run(name, data.resolve(), limit, peers, baseline):
            records.append(record)
            print(table_row(record), flush=True)
            (data / "results.json").write_text(json.dumps(records, indent=1))
    if image:
        plot(records, image)


def _run(name: str, folder: Path, limit: float, which: str, baseline: str | None) -> Iterator[dict[str, Any]]:
    workload = WORKLOADS[name]
    peers = dict(islice(workload.peers.items(), PEERS[which]))
    for rows in sorted({workload.rows, *peers.values()}, reverse=True):
        path, full = workload.data(folder, name, rows), rows == workload.rows
        subfit = partial(run_subfit, path=path, model=workload.model)
        fit(path, **workload.model)  # warms the page cache, and compiles the kernels
        bare = run_peer("bare", path, workload.model, 3600)
        ours, exact = subfit("subfit"), subfit("subfit exact", estimator=EXACT)
        runs = [bare, ours, subfit("subfit, one core", compute={"workers": 1}), exact] if full else [ours]
        if full and baseline:
            earlier = partial(subfit, python=installed_commit(baseline, folder))
            runs += [earlier(baseline), earlier(f"{baseline} exact", estimator=EXACT)]
        if full and name == "nominal":
            runs += [subfit(label, estimator=keys) for label, keys in TWO_STEP.items()]
        runs += [run_peer(peer, path, workload.model, limit) for peer, size in peers.items() if size == rows]
        yield from ({"workload": name, "rows": rows, **_figures(run, ours, exact)} for run in runs)


def _figures(run: Run, ours: Run, exact: Run) -> dict[str, Any]:
    """A run's measurements, with its accuracy judged by the exact fit."""
    gaps = [abs(value - exact.estimates[key]) / exact.errors[key] for key, value in run.estimates.items()]
    return {
        **{key: value for key, value in vars(run).items() if key not in ("estimates", "errors")},
        "ratio": run.seconds and ours.seconds and run.seconds / ours.seconds,
        "distance": max(gaps, default=None),
        "error_gap": max(
            (abs(value / exact.errors[key] - 1) for key, value in run.errors.items()), default=None
        ),
    }


main()
