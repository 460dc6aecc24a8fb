"""This folder is on a job's PYTHONPATH. The job's Python need not have gedump."""
