"""Benchmark results as files: an HTML page, and CSV."""
