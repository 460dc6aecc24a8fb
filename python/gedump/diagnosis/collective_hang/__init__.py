"""Hangs in collectives, from what each rank has recorded."""
