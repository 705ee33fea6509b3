"""Trainable layers that are factorized, or that learn their own sparsity."""

from pocketrank.nn.base import FactorizedLayer
from pocketrank.nn.conv import CPConv2d, LowRankConv2d, SplitConv2d, TTConv2d, TuckerConv2d
from pocketrank.nn.embedding import LowRankEmbedding, TTEmbedding
from pocketrank.nn.gates import SBPGate, gate_ranks
from pocketrank.nn.linear import LowRankLinear, TTLinear
from pocketrank.nn.low_rank_recurrent import LowRankRecurrent
from pocketrank.nn.recurrent import TTGRU, TTLSTM, TTRNN, StreamingStep
from pocketrank.nn.sharing import share_weights
from pocketrank.nn.sparse_vd import SparseVDConv2d, SparseVDLinear, SparseVDRecurrent, to_sparse_vd
from pocketrank.nn.variational import kl_divergence, kl_warmup

__all__ = [
    "TTGRU",
    "TTLSTM",
    "TTRNN",
    "CPConv2d",
    "FactorizedLayer",
    "LowRankConv2d",
    "LowRankEmbedding",
    "LowRankLinear",
    "LowRankRecurrent",
    "SBPGate",
    "SparseVDConv2d",
    "SparseVDLinear",
    "SparseVDRecurrent",
    "SplitConv2d",
    "StreamingStep",
    "TTConv2d",
    "TTEmbedding",
    "TTLinear",
    "TuckerConv2d",
    "gate_ranks",
    "kl_divergence",
    "kl_warmup",
    "share_weights",
    "to_sparse_vd",
]
