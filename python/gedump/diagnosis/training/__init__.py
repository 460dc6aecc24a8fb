"""Faults that raise nothing, and show only over the steps."""
