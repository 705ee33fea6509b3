"""Draws a model by seed: a front for one kind of input, a few blocks from the pool, and a head."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor, nn

from pocketrank.nn import TTEmbedding
from sweep_pool import LAYERS, POOLS, Applied, encoder_layer

WIDTH, TOKENS = 8, 30_720
Inputs = tuple[Tensor, ...]


@dataclass
class Drawn:
    """`inputs(batch, style)` makes inputs; the style "usual" is what the model is exported with."""

    title: str
    model: nn.Module
    inputs: Callable[[int, str], Inputs]
    styles: tuple[str, ...]


REAL_STYLES = {
    "usual": lambda x: x,
    "loud": lambda x: 30 * x,
    "quiet": lambda x: x / 300,
    "shifted": lambda x: x - 4,
    "sparse": lambda x: x * (torch.rand_like(x) < 0.3),
    "silent rows": lambda x: x * (torch.rand_like(x[..., :1]) < 0.5),
}
MASK_STYLES = {
    "usual": lambda places: places >= 0,
    "left": lambda places: places >= torch.randint(1, places.shape[1], (len(places), 1)),
    "right": lambda places: places < torch.randint(1, places.shape[1], (len(places), 1)),
}


class Tokens(nn.Module):
    def __init__(self, table, encoder, hashed):
        super().__init__()
        self.table, self.encoder, self.hashed = table, encoder, hashed

    def forward(self, ids, mask):
        x = self.table((ids * 31 + ids.roll(1, 1)) % 997 if self.hashed else ids)
        return self.encoder(x, src_key_padding_mask=mask == 0) * mask[..., None]


class Chain(nn.Module):
    def __init__(self, front, blocks):
        super().__init__()
        self.front, self.blocks = front, nn.Sequential(*blocks)

    def forward(self, x):
        return self.blocks(self.front(x))


class MaskedChain(Chain):
    def forward(self, ids, mask):
        return self.blocks(self.front(ids, mask))


def reals(*shape):
    return lambda batch, style: (REAL_STYLES[style](torch.randn(batch, *shape)),)


def _front(kind: str, random: Random):
    """The module, the pool that suits its output, its inputs and their styles."""
    if kind == "image":
        shape = random.choice([3, 4]), random.choice([8, 9]), random.choice([8, 12])
        return nn.Identity(), "image", reals(*shape), tuple(REAL_STYLES)
    if kind == "bytes":

        def pixels(batch, style):
            top = 256 if style == "usual" else 8
            return (torch.randint(top, (batch, 3, 8, 10), dtype=torch.uint8),)

        return Applied(lambda x: x / 127.5 - 1), "image", pixels, ("usual", "dark")
    length = random.choice([5, 12])
    if kind == "sequence":
        return nn.Identity(), "sequence", reals(length, WIDTH), tuple(REAL_STYLES)

    def tokens(batch, style):
        mask = MASK_STYLES[style](torch.arange(length).expand(batch, -1))
        return torch.randint(TOKENS, (batch, length)), mask.long()

    is_train = random.random() < 0.5
    table = TTEmbedding((30, 32, 32), (2, 2, 2), 3) if is_train else nn.Embedding(TOKENS, WIDTH)
    encoder = nn.TransformerEncoder(encoder_layer(WIDTH), 1, enable_nested_tensor=False)
    return Tokens(table, encoder, random.random() < 0.3), "sequence", tokens, tuple(MASK_STYLES)


def _pooled(x):
    return x.flatten(1, -2).mean(1)


HEADS = {
    "plain": lambda x, linear: x,
    "logits": lambda x, linear: linear(_pooled(x)),
    "chances": lambda x, linear: linear(_pooled(x)).softmax(1),
    "labels": lambda x, linear: (linear(x).argmax(-1), linear(x)),
    "top": lambda x, linear: tuple(linear(_pooled(x)).topk(2)),
    "boxes": lambda x, linear: torch.cat([640 * linear(x).sigmoid(), x[..., :1].sigmoid()], -1),
    "masked": lambda x, linear: linear(_pooled(x)).masked_fill(torch.arange(6) == 2, -1e9),
    "flags": lambda x, linear: {"flags": linear(x) > 0, "mean": x.mean()},
}


def unsettled(model: nn.Module) -> nn.Module:
    """Norms start as the identity and biases at zero, which would hide a dropped one."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1 or name.endswith("bias"):
                tensor += 0.3 * torch.rand_like(tensor)
    return model.eval()


@torch.no_grad()
def draw_model(seed: int) -> Drawn:
    random = Random(seed)
    torch.manual_seed(seed)
    kind = random.choice(["image", "image", "bytes", "sequence", "sequence", "tokens"])
    front, pool_name, inputs, styles = _front(kind, random)
    pool, blocks, names = POOLS[pool_name], [], []
    x = front.eval()(*inputs(2, "usual"))
    while len(blocks) < 5:
        name = random.choice([n for n in pool if n in LAYERS] if len(blocks) % 2 else list(pool))
        try:
            block = unsettled(pool[name](x.shape))
            y = block(x)
        except (RuntimeError, ValueError, IndexError):
            continue  # The block does not suit this shape.
        if y.isfinite().all() and y.std() > 1e-3 and y.numel() < 20_000 and min(y.shape[1:]) > 2:
            x, blocks, names = y, [*blocks, block], [*names, name]
    head = random.choice(list(HEADS))
    blocks.append(Applied(HEADS[head], nn.Linear(x.shape[-1], 6)))
    model = (MaskedChain if kind == "tokens" else Chain)(front, blocks).eval()
    return Drawn(f"{kind}: {', '.join(names)}; {head}", model, inputs, styles)


def side_by_side(pool_name: str, names: list[str]) -> Drawn:
    """One output for each block, all on the same input."""
    torch.manual_seed(0)
    shape = (4, 8, 12) if pool_name == "image" else (5, WIDTH)
    blocks = [unsettled(POOLS[pool_name][name]((2, *shape))) for name in names]
    model = Applied(lambda x, *layers: [layer(x) for layer in layers], *blocks).eval()
    return Drawn(", ".join(names), model, reals(*shape), tuple(REAL_STYLES))
