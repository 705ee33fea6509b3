"""Trains an oversized network with both kinds of learned sparsity, and exports what is left.

python examples/sparse_mlp.py
"""

import torch
import torch.nn.functional as F
from torch import nn

import pocketrank
from pocketrank.nn import SBPGate, kl_divergence, kl_warmup, share_weights, to_sparse_vd

EPOCHS = 40


def main() -> None:
    torch.manual_seed(0)
    x = torch.randn(12_000, 64)
    labels = (x[:, 0] * x[:, 1] > 0).long()  # The other 62 features are noise.
    training, unseen = torch.arange(len(x)).split(10_000)

    model = to_sparse_vd(
        nn.Sequential(nn.Linear(64, 256), nn.ReLU(), SBPGate(256), nn.Linear(256, 2))
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS)
    for epoch in range(EPOCHS):
        for batch in training[torch.randperm(len(training))].split(100):
            penalty = kl_warmup(epoch) * kl_divergence(model) / len(training)
            optimizer.zero_grad()
            (F.cross_entropy(model(x[batch]), labels[batch]) + penalty).backward()
            optimizer.step()
        schedule.step()

    model = share_weights(model.eval(), bits=5)
    print(f"accuracy: {(model(x[unseen]).argmax(1) == labels[unseen]).float().mean():.1%}")
    print(pocketrank.export(model, (x[:1],), out="build/sparse_mlp").manifest.pruning)


if __name__ == "__main__":
    main()
