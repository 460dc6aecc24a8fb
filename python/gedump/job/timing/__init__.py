"""The times of the ranks of one job, side by side."""
