"""Trains a TT-GRU on raw 160x120 RGB frames, and exports it whole and as a streaming step.

    python examples/video_gru.py

In each generated clip a square drifts left, right, up or down, wrapping at the edges. Its start is
uniform, so no single frame says anything about the class.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pocketrank
from pocketbench.engines import engine_class
from pocketrank.nn import TTGRU, StreamingStep

HEIGHT, WIDTH, FRAMES, SIDE = 120, 160, 6, 36
DIRECTIONS = torch.tensor([[0, -1], [0, 1], [-1, 0], [1, 0]])
STEPS, BATCH = 600, 32


def make_clips(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(4, (count,))
    start, speed = torch.rand(count, 1, 2), torch.randint(8, 16, (count, 1, 1))
    travelled = torch.arange(FRAMES)[:, None] * speed * DIRECTIONS[labels, None]
    top, left = (start * torch.tensor([HEIGHT, WIDTH]) + travelled).unbind(-1)
    rows = (torch.arange(HEIGHT) - top[..., None]) % HEIGHT < SIDE
    columns = (torch.arange(WIDTH) - left[..., None]) % WIDTH < SIDE
    colour = 0.5 + torch.rand(count, 1, 1, 1, 3) / 2
    background = 0.2 * torch.rand(count, 1, HEIGHT, WIDTH, 3)
    inside = rows[..., None, None] & columns[..., None, :, None]
    return torch.where(inside, colour, background).flatten(2), labels


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The modes follow the picture: coarse rows, fine rows, coarse columns, the rest.
        self.gru = TTGRU((10, 12, 10, 48), (4, 2, 8, 2), ranks=4, batch_first=True)
        self.head = nn.Linear(self.gru.hidden_size, 4)

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.gru(clips)[1][0])


def main() -> None:
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(1, STEPS + 1):
        clips, labels = make_clips(BATCH)
        loss = F.cross_entropy(model(clips), labels)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    clips, labels = make_clips(400)
    bundle = pocketrank.export(model, (clips[:1],), out="build/video/clip")
    runtime = engine_class("litert")(bundle.file("litert"), 1)
    answers = torch.tensor([runtime.bind([clip[None]])()[0].argmax() for clip in clips.numpy()])
    print(f"model.tflite is right on {(answers == labels).float().mean():.1%} of 400 unseen clips")

    step = StreamingStep(model.gru)
    pocketrank.export(step, (clips[:1, 0], *step.initial_state()), out="build/video/step")


if __name__ == "__main__":
    main()
