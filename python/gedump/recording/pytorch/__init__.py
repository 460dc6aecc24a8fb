"""Records a PyTorch model. No other code imports torch."""
