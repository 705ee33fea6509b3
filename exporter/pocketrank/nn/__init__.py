"""Trainable factorized layers."""

from pocketrank.nn.base import FactorizedLayer
from pocketrank.nn.conv import CPConv2d, LowRankConv2d, SplitConv2d, TTConv2d, TuckerConv2d
from pocketrank.nn.embedding import LowRankEmbedding, TTEmbedding
from pocketrank.nn.linear import LowRankLinear, TTLinear

__all__ = [
    "CPConv2d",
    "FactorizedLayer",
    "LowRankConv2d",
    "LowRankEmbedding",
    "LowRankLinear",
    "SplitConv2d",
    "TTConv2d",
    "TTEmbedding",
    "TTLinear",
    "TuckerConv2d",
]
