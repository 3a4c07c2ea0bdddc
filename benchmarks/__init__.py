"""Measures durableflows beside its peers and against its own targets: `python -m benchmarks --help`."""
