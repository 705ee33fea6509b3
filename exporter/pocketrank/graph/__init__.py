"""Runs and rewrites graphs of ATen operations."""
