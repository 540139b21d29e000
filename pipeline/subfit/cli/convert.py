"""`subfit convert`: keep a CSV's Parquet copy, for repeated fits and for clusters."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from subfit.cli.options import csv_options
from subfit.cli.terminal import progress_bars
from subfit.execution.progress import Progress
from subfit.text import align, printable
from subfit_io.errors import DataError, JobError
from subfit_io.storage.location import address, redact

if TYPE_CHECKING:
    import pyarrow as pa

    from subfit_io.source import Source

_GROUP_BYTES = 1 << 26
_MOST_PROBLEMS = 10


@click.command()
@click.argument("data", metavar="IN...", nargs=-1)
@click.argument("output", metavar="OUT.parquet")
@csv_options
def convert(data: tuple[str, ...], output: str, csv: dict[str, Any]) -> None:
    """Convert the CSV or TSV files IN to one Parquet file.

    The options are the job's data.csv keys.
    """
    import pyarrow as pa

    from subfit.job.protection import protect, protect_files
    from subfit_io.formats import locations_of, open_source
    from subfit_io.storage.output import check_writable, delimiter_of, write_parquet

    if not data:
        raise click.UsageError("Give the files to read, then the one to write: d.csv d.parquet.")
    target = address(output)
    protect(target, locations_of(data), parquet=True)
    if delimiter_of(target):
        raise JobError(f"The last argument, {redact(output)}, is the file to write. End it with .parquet.")
    check_writable(target)
    with progress_bars() as progress, open_source(data, csv=csv, progress=progress) as source:
        protect_files(target, source.files)
        if problems := list(source.problems.values())[:_MOST_PROBLEMS]:
            raise DataError(
                "\n".join([*problems, "Each data.csv key is an option here, as in --text COLUMN."])
            )
        source.require(list(source.types))
        schema = pa.schema(source.types.items())
        write_parquet(target, schema, _tables(source, schema, progress))
    click.echo(align([("column", "type"), *((f.name, str(f.type)) for f in schema)], 2), err=True)
    for _, warning in source.inventory.notices():
        click.echo(f"Warning: {printable(warning)}", err=True)
    click.echo(f"Wrote {source.rows:,} rows to {printable(redact(output))}", err=True)


def _tables(source: "Source", schema: "pa.Schema", progress: Progress) -> "Iterator[pa.Table]":
    """Row groups of a size that suits a fit, or less if the rows are wide."""
    import pyarrow as pa

    from subfit_io.source import MIN_BLOCK_ROWS

    held: list[pa.RecordBatch] = []
    for done, block in enumerate(source.blocks, 1):
        for batch in block.batches(schema.names, MIN_BLOCK_ROWS):
            held.append(pa.record_batch([batch.arrow(name) for name in schema.names], schema=schema))
            if sum(map(len, held)) >= 2 * MIN_BLOCK_ROWS or sum(each.nbytes for each in held) >= _GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held = []
        progress("write Parquet", done, len(source.blocks))
    if held:
        yield pa.Table.from_batches(held)
    source.inventory.verify()
