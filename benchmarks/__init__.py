"""Compares the pipeline with peer libraries on the same workloads. Run `python -m benchmarks --help`."""
