"""The files that CANN reads and writes, one module per kind."""
