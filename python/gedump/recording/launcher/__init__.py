"""Runs a job with its evidence switched on."""
