"""Gives the chosen forms their weights."""
