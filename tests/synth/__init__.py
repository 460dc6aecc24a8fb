"""Builds the synthetic dumps of the tests and benchmarks."""
