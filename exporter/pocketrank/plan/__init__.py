"""Ranks the ways to compute a layer. It sees shapes and a cost model, never a tensor."""
