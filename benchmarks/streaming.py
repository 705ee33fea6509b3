"""One streaming TT-LSTM step on a 160x120 RGB frame, against the dense cell, on this machine.

python benchmarks/streaming.py
"""

import torch
from rich.console import Console

import pocketrank
from pocketbench.bench import benchmark
from pocketbench.table import print_results
from pocketrank.nn import TTLSTM, StreamingStep

if __name__ == "__main__":
    torch.manual_seed(0)
    step = StreamingStep(TTLSTM((8, 20, 20, 18), (4, 4, 4, 4), ranks=4))
    inputs = (torch.rand(1, 57_600), *step.initial_state())
    bundle = pocketrank.export(step, inputs, "build/streaming", ["executorch", "litert", "onnx"])
    print_results(benchmark(bundle), Console())
