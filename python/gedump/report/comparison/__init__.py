"""The result of `gedump compare`, as its JSON, as text and as CSV."""
