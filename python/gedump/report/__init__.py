"""Findings as text, JSON, HTML and traces."""
