"""Summarize turns files into small records; diagnose turns records into findings."""
