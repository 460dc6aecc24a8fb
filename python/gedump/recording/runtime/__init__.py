"""Devices: the interface to one, its two implementations, and the record of launches."""
