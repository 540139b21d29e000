"""The papers' simulation studies, rerun: `python -m benchmarks.studies`."""
