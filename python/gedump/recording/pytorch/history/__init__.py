"""The few numbers that `watch` keeps of every step."""
