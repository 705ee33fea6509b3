"""Traces a model and finds its factorized layers."""
