"""Which operator first went wrong."""
