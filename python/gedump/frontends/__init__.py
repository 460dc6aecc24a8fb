"""What drives the manager on behalf of a model."""
