"""The commands that apply a result to new rows."""

from collections.abc import Callable
from typing import Any

import click

import subfit
from subfit.cli.options import csv_options
from subfit.cli.terminal import progress_bars
from subfit.text import printable
from subfit_io.storage.location import address, redact


def protect_result(result: str, output: str) -> None:
    from subfit_io.storage.overlap import is_one_of

    if is_one_of(address(output), [address(result)]):
        raise subfit.JobError("The output would overwrite the result. Choose another path.")


fit_option = click.option("--fit", metavar="NAME", help="Use only this model or group of a set.")


def load_fit(path: str, name: str | None) -> "subfit.Result | subfit.Results":
    loaded = subfit.load(path)
    if name is None:
        return loaded
    if not isinstance(loaded, subfit.Results):
        raise subfit.JobError(f"{redact(path)} holds a single fit. Leave out --fit.")
    if loaded.document.by and (own := [each for each in loaded.document.fits if each.model == name]):
        if not any(each.result for each in own):
            raise subfit.JobError(f"{name} could not be fitted: {own[0].error}")
        return subfit.Results(loaded.document.model_copy(update={"fits": own}))
    try:
        return loaded[name]
    except KeyError as error:
        raise subfit.JobError(str(error)) from None


def _on_new_rows(command: Callable[..., None]) -> Callable[..., None]:
    shared = (
        click.argument("result"),
        click.argument("data", nargs=-1, required=True),
        click.option("--filter", metavar="CONDITION", help="Which rows to use, as in 'id % 10 >= 8'."),
        click.option(
            "--unseen",
            type=click.Choice(["error", "null"]),
            default="error",
            help="What a level that the fit never saw gives.",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler.  [default: local threads]"),
        click.option("--workers", type=int, help="Local threads.  [default: the cores available]"),
        fit_option,
        csv_options,
    )
    for parameter in reversed(shared):
        command = parameter(command)
    return command


@click.command()
@click.option("-o", "--output", required=True, metavar="OUT", help="Parquet or CSV path or URL to write.")
@click.option("--interval", is_flag=True, help="Add each prediction's confidence interval.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output. Repeatable.")
@click.option(
    "--absent-chunks",
    type=click.Choice(["error", "fill"]),
    help="What an absent Zarr chunk gives.  [default: as in the fit]",
)
@_on_new_rows
def predict(result: str, data: tuple[str, ...], output: str, fit: str | None, **options: Any) -> None:
    """Predict each row of DATA from the JSON file RESULT.

    A CSV option that is not given is as in the fit.
    """
    protect_result(result, output)
    with progress_bars() as progress:
        counts = load_fit(result, fit).predict(data, output=output, progress=progress, **options)
    click.echo(f"Wrote {counts.rows:,} rows to {printable(redact(output))}", err=True)
    for count, cause in (
        (counts.incomplete, "a missing value, an unseen level or a term that is not finite"),
        (counts.separated, "separated data that leave their limit open"),
        (counts.crossing, "cumulative curves that cross"),
    ):
        if count:
            click.echo(f"Null predictions for {count:,} of them, because of {cause}", err=True)


@click.command()
@_on_new_rows
def evaluate(result: str, data: tuple[str, ...], fit: str | None, **options: Any) -> None:
    """Measure how well the JSON file RESULT predicts the rows of DATA.

    The figures go to standard output as JSON, and to standard error as a table.
    A CSV option that is not given is as in the fit.
    """
    if isinstance(loaded := load_fit(result, fit), subfit.Results):
        raise subfit.JobError(f"{redact(result)} holds a set of fits. Name the one to evaluate with --fit.")
    with progress_bars() as progress:
        evaluation = loaded.evaluate(data, progress=progress, **options)
    click.echo(repr(evaluation), err=True)
    click.echo(evaluation.to_json().encode(), nl=False)
