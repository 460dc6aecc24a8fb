"""Records a PyTorch model."""
