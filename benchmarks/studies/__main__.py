"""Runs the studies, one after another on one core, and writes their tables and plots."""

import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import click
import pandas as pd

from benchmarks.studies import cost, report, robustness
from benchmarks.studies.models import CASES, MODELS
from benchmarks.studies.simulations import SHARES, Record, mixture, multinomial

STUDIES: dict[str, Callable[[int], Iterable[Record]]] = {
    "mixture": lambda count: chain(mixture(0.5, count), mixture(0.8, count)),
    "multinomial": lambda count: chain.from_iterable(
        multinomial(model, case, count, shares=SHARES if case == 1 else ())
        for model in MODELS
        for case in CASES
    ),
    "rows": lambda count: chain.from_iterable(
        multinomial(model, 1, count // 8, rows=2**power, sizes=[1600], criteria=["uniform", "mv", "fmv_rs"])
        for model in MODELS
        for power in (13, 14, 16, 18)
    ),
    "misspecified": robustness.misspecified,
    "outliers": lambda count: robustness.outliers(count // 5),
    "clean": lambda count: robustness.clean_drops(max(count // 20, 1)),
    "time": lambda _: cost.seconds(),
    "memory": lambda _: cost.memory(),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(STUDIES)))
@click.option("--replications", default=200, type=click.IntRange(8), show_default=True)
@click.option("--out", default="results/studies", type=click.Path(path_type=Path), show_default=True)
@click.option("--reuse", is_flag=True, help="Report a study from its CSV file, if --out has one.")
def main(names: tuple[str, ...], replications: int, out: Path, reuse: bool) -> None:
    """Run the named studies, or all but `memory`, which writes 2 GB of temporary data."""
    out.mkdir(parents=True, exist_ok=True)
    for name in names or [name for name in STUDIES if name != "memory"]:
        records = out / f"{name}.csv"
        if not (reuse and records.exists()):
            began = time.process_time()
            pd.DataFrame(STUDIES[name](replications)).to_csv(records, index=False)
            click.echo(f"{name}: {time.process_time() - began:.0f} s of CPU", err=True)
        click.echo(f"## {name}\n\n{report.write(name, pd.read_csv(records), out)}\n")


if __name__ == "__main__":
    main()
