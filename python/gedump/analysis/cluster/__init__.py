"""Runs the summarize step on a Dask cluster, where the files lie."""
