"""Naming, loading and saving a model."""
