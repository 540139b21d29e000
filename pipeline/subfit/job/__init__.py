"""The job: its keys, their checks, its YAML file, and the model that it describes."""
