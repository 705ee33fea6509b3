"""Picks each layer's plan, by timing the best candidates in the real runtime."""
