"""Gramian beside its peers: run `python -m benchmarks --help`."""
