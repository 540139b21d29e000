"""The `subfit` command. Each command imports what it needs, so that `--help` is instant."""

import gc
import os
import warnings
from typing import Any

import click

import subfit
from subfit.cli.convert import convert
from subfit.cli.scoring import evaluate, fit_option, load_fit, predict, protect_result
from subfit.cli.terminal import progress_bars, reporting_failures
from subfit.text import align, printable
from subfit_io.storage.location import redact

DEMO_SAMPLE_SIZE = 50_000


def main() -> None:
    """Run as a process, with the settings that suit one and would be rude in a library."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would scan every installed package
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    try:
        cli(prog_name="subfit")
    finally:
        gc.freeze()  # spares the collections at exit


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with reporting_failures(), warnings.catch_warnings():
            warnings.simplefilter("ignore", subfit.SubfitWarning)  # the summary has them
            return super().invoke(ctx)


class _FamilyChoice(click.Choice[str]):
    """Reads the registry only when it is used, since the families need NumPy and `--help` does not."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from subfit.families import FAMILIES

        return tuple(FAMILIES)


def _count(text: str) -> int:
    """A whole number, which may be written 1e7."""
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(float(text))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


_overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key of the job, as in --set data.filter='month == 12'. Repeatable.",
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(subfit.__version__, message="subfit %(version)s")
def cli() -> None:
    """Fit multinomial, ordinal, count and mixture regressions on files larger than memory.

    New here? Try `subfit demo`.

    Exit status: 0 success; 2 bad job or data; 3 no valid fit; 4 a network or cluster failure.
    """


@cli.command()
@click.argument("job")
@_overrides
def run(job: str, overrides: tuple[str, ...]) -> None:
    """Fit the YAML file JOB.

    The result JSON goes to the job's `output`, or else to standard output. Progress and the coefficient table
    go to standard error.
    """
    with progress_bars() as progress:
        result = subfit.run(job, overrides=overrides, progress=progress)
    click.echo(result.summary(), err=True)
    if output := result.document.output if isinstance(result, subfit.Results) else result.document.job.output:
        click.echo(f"Wrote {printable(redact(output))}", err=True)
    else:
        click.echo(result.to_json().encode(), nl=False)


@cli.command()
@click.argument("job")
@_overrides
def check(job: str, overrides: tuple[str, ...]) -> None:
    """Validate JOB against its data's metadata, and print the plan."""
    plans = subfit.check(job, overrides=overrides)
    for name, plan in plans.items() if isinstance(plans, dict) else [(None, plans)]:
        blocks = f"{plan.blocks:,} block{'s' * (plan.blocks != 1)}"
        for line in (
            *[f"Model:    {name}"] * (name is not None),
            f"Data:     {plan.rows:,} rows in {blocks}, before any filter",
            *[f"Groups:   one fit for each value of {plan.by}"] * bool(plan.by),
            f"Formula:  {plan.formula}",
            f"Response: {plan.response}",
            f"Method:   {plan.method}",
        ):
            click.echo(printable(line))
        if plan.predictors:
            click.echo("\n" + align([("predictor", "read as"), *plan.predictors.items()], 2))
        if name is not None:
            click.echo()


cli.add_command(convert)
cli.add_command(predict)
cli.add_command(evaluate)


@cli.command()
@click.argument("results", nargs=-1, required=True, metavar="RESULT...")
@click.option(
    "--table",
    type=click.Choice(["text", "markdown", "html", "latex"]),
    help="Print the coefficients side by side instead, in this format.",
)
def compare(results: tuple[str, ...], table: Any) -> None:
    """Compare fits of the same rows by AIC and BIC, and test each against the one before.

    A RESULT may hold a set of fits.
    """
    loaded = {redact(path): subfit.load(path) for path in results}
    first, *others = loaded.values()
    fits = first if isinstance(first, subfit.Results) and not others else loaded
    if table:
        click.echo(subfit.table(fits, table))
    else:
        from subfit.results.comparison import comparison_page

        click.echo(comparison_page(subfit.compare(fits)))


@cli.command()
@click.argument("result")
@click.option("-o", "--output", default="report.html", metavar="OUT", help="Path or URL to write.")
@fit_option
def report(result: str, output: str, fit: str | None) -> None:
    """Write the JSON file RESULT as one self-contained HTML page."""
    protect_result(result, output)
    load_fit(result, fit).report(output)
    click.echo(f"Wrote {printable(redact(output))}", err=True)


@cli.command()
@click.option("--rows", type=_count, metavar="N", default="3000000", help="Rows to simulate.")
def demo(rows: int) -> None:
    """Fit simulated data, and print the estimates beside the truth."""
    import tempfile
    from pathlib import Path

    from subfit.results.display import comparison_text
    from subfit.simulate import Simulation, write

    simulation = Simulation(rows=rows, classes=3)
    click.echo(f"Simulating {rows:,} rows with {simulation.classes} classes, then fitting them.\n", err=True)
    with tempfile.TemporaryDirectory(prefix="subfit-demo-") as folder, progress_bars() as progress:
        path = Path(folder, "demo.parquet")
        write(simulation, path, progress)
        result = subfit.fit(path, **simulation.model(), sample_size=DEMO_SAMPLE_SIZE, progress=progress)
    assert isinstance(result, subfit.Result)
    click.echo(comparison_text(result.document, simulation.truth()))


@cli.command()
@click.argument("path")
@click.option(
    "--family",
    type=_FamilyChoice(),
    default="baseline",
)
@click.option("--link", help="As model.link.  [default: the family's own]")
@click.option("--rows", type=_count, metavar="N", default="1000000", help="Rows, such as 50000 or 1e9.")
@click.option("--covariates", type=int, default=5, help="Normal covariates x1, x2, ... with correlation 0.5.")
@click.option("--classes", type=int, help="Classes of the response y.  [default: 3]")
@click.option("--components", type=int, help="Components of a mixture.  [default: 2]")
@click.option("--component-family", help="As model.component_family.  [default: gaussian]")
@click.option("--membership", type=int, help="Covariates, from x1, that a mixture's proportions depend on.")
@click.option(
    "--separation",
    type=float,
    help="Sigmas between the means of neighbouring components.  [default: 3; for two components, "
    "coefficients all 1 and all 4]",
)
@click.option("--proportions", type=_numbers, metavar="P,P,...", help="Shares of the components or classes.")
@click.option("--float32", is_flag=True, help="Write single precision.")
@click.option("--seed", type=int, default=0, help="Changes the rows, not the true coefficients.")
def simulate(path: str, **settings: Any) -> None:
    """Write simulated data to PATH, a .parquet file or .zarr store.

    A job that fits the data goes to standard output:

    \b
        subfit simulate big.parquet --rows 1e7 > job.yaml
        subfit run job.yaml
    """
    import json
    from pathlib import Path

    from subfit.simulate import Simulation, write

    simulation = Simulation(**settings)
    with progress_bars() as progress:
        write(simulation, path, progress)
    click.echo(f"Wrote {simulation.rows:,} rows to {printable(path)}. This job fits them:", err=True)
    quoted = json.dumps(str(Path(path).expanduser().resolve()), ensure_ascii=False)
    model = "".join(f"\n  {key}: {value}" for key, value in simulation.model().items())
    click.echo(f"data:\n  path: {quoted}\nmodel:{model}".encode())
