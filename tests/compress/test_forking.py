"""`compress` on threads, and then in a forked child."""

import subprocess
import sys

import pytest

# In a new process, since PyTorch decides once whether gradients survive a fork.
PROGRAM = """
import multiprocessing, sys, torch, pocketrank
from concurrent.futures import ThreadPoolExecutor

def compress(_):
    model, rows = torch.nn.Linear(64, 64), [torch.randn(64, 64)]
    small = pocketrank.compress(model, rows, size_ratio=2, target="onnx", distill_seconds=0.1)
    assert sum(weight.numel() for weight in small.parameters()) <= 65 * 64 / 2

with ThreadPoolExecutor(2) as pool:
    list(pool.map(compress, range(2)))
child = multiprocessing.get_context("fork").Process(target=compress, args=[0], daemon=True)
child.start()
child.join(300)
sys.exit(child.exitcode != 0)
"""


@pytest.mark.slow
def test_on_threads_and_then_in_a_forked_child():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
