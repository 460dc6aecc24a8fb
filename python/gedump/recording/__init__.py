"""The half that records: the graph engine's dump system, and the ways in from ONNX and PyTorch."""
