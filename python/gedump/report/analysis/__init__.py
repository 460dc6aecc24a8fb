"""The findings of `gedump analyze`, as its JSON and as text. Each list of the JSON has a module."""
