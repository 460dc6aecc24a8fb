"""Self-contained pages. They fetch nothing, and names from files stay text."""
