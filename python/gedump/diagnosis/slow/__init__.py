"""A job that runs, but slowly."""
