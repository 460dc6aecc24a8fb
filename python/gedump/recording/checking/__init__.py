"""`gedump.check`: holds each operator to a float64 result of its own inputs."""
