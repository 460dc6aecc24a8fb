"""Runs an ONNX model on the CPU, and dumps it through the manager."""
