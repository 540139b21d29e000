"""Read a whole source back as Python values."""

import math

import dask
import pyarrow as pa
import pyarrow.parquet as pq

from subfit_io.formats import open_source


def write(path, row_group_size=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size, write_page_checksum=True)
    return path


def batches(source, columns, rows=1000):
    source.require(columns)
    for block in source.blocks or dask.compute(*source.delayed(tuple(columns)), scheduler="sync"):
        yield from block.batches(columns, rows)


def labels(source, name, rows=1000):
    found = (batch.labels(name) for batch in batches(source, [name], rows))
    return [None if code < 0 else values[code] for codes, values in found for code in codes]


def numbers(source, name, rows=1000):
    found = (batch.numbers(name).tolist() for batch in batches(source, [name], rows))
    return [None if math.isnan(value) else value for values in found for value in values]


def carried(source, name):
    arrays = [batch.arrow(name) for batch in batches(source, [name])]
    return pa.chunked_array(arrays, source.arrow_type(name)).to_pylist()


def positions(source, rows=1000):
    return [position for batch in batches(source, [], rows) for position in batch.position.tolist()]


def kept(data, filter):
    return positions(open_source(data, filter))


def columns(data, **options):
    """Every column of the model, by name."""
    with open_source(data, **options) as source:
        return {name: carried(source, name) for name in source.schema}
