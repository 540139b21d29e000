"""Delimited text. DuckDB splits each segment of it into cells, which become a Parquet file."""
