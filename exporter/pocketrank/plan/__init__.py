"""Ranks the ways to compute a layer. It sees shapes and a target, never a tensor."""
