"""Functions of a job, one for each kind of failure, and the conclusion that joins them."""
