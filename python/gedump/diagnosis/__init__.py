"""A function from a run to findings for each kind of failure, and the rule that ranks the findings."""
