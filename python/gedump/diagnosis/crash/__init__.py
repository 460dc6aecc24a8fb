"""Which rank failed first, and why, going by the logs."""
