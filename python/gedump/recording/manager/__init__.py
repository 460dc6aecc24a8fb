"""`ModelDumpManager` and the four parts behind it."""
