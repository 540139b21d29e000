"""Tables whose log says which Parquet files are current. Their own libraries read the log."""
