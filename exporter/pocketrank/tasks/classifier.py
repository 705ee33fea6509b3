"""Class scores, as logits or as chances."""

from math import prod

import torch
from torch import Generator, Tensor
from torch.fx import Node

from pocketrank.graph.ops import LOOPS, PERMUTES, RESHAPES, WEIGHTED, op_name
from pocketrank.tasks.plain import Task

# Softer than the model's own, so that the runners-up count too.
_TEMPERATURE = 2.0
# An unsure model would seem to lose nothing, so a changed answer counts this much in any case.
_LEAST_LOSS = 0.2
# It counts less only if the two answers were nearly tied: within this share of the usual lead.
_NEAR_TIE = 0.1
_POOLING = {*RESHAPES, *PERMUTES, "select", "slice", "getitem", "mean", "adaptive_avg_pool2d"}
_FEATURES = {*LOOPS, "layer_norm", "rms_norm", "embedding"}


def _is_embedding(node: Node) -> bool:
    """Features that no head has turned into scores: pooled ones, or ones of unit length."""
    while op_name(node) in _POOLING:
        node = node.all_input_nodes[0]
    if op_name(node) == "relu":
        return op_name(node.all_input_nodes[0]) not in WEIGHTED
    if op_name(node) == "div":
        node = node.all_input_nodes[-1]
        while op_name(node) in {*_POOLING, "expand_as", "clamp", "clamp_min", "add"}:
            node = node.all_input_nodes[0]
        return op_name(node) in ("linalg_vector_norm", "norm", "sqrt", "sum")
    return op_name(node) in _FEATURES


def are_chances(scores: Tensor) -> bool:
    is_table = scores.ndim == 2 and scores.shape[1] > 1
    return is_table and bool((scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 0.05)


def _has_classes(output: Tensor) -> bool:
    return output.ndim == 2 and output.shape[1] > 1


class Classifier(Task):
    name = "classifier"

    def suits(self, output: Node) -> bool:
        value = output.meta["val"]
        is_scores = isinstance(value, Tensor) and value.is_floating_point()
        return is_scores and prod(value.shape[2:]) == 1 and not _is_embedding(output)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The plain loss, plus the Kullback-Leibler divergence."""
        loss = super().loss(output, target)
        if not _has_classes(target):
            return loss
        wanted, found = ((scores / _TEMPERATURE).log_softmax(1) for scores in (target, output))
        return loss + (wanted.exp() * (wanted - found)).sum(1).mean()

    def curvature_probe(self, output: Tensor, generator: Generator) -> Tensor:
        probe = super().curvature_probe(output, generator)
        if not _has_classes(output):
            return probe
        chances = (output.detach() / _TEMPERATURE).softmax(1)
        drawn = chances.sqrt() * torch.randn(output.shape, generator=generator).to(output)
        return probe + (drawn - chances * drawn.sum(1, keepdim=True)) / _TEMPERATURE

    def answers(self, output: Tensor) -> Tensor | None:
        return output.argmax(1) if _has_classes(output) else None

    def drop(self, output: Tensor, target: Tensor) -> float:
        """Points of top-1, plus one standard error.

        A changed answer loses the difference between the chances that the target gives its own
        answer and the new one.
        """
        both = torch.stack([output, target]).reshape(2, len(target), -1).nan_to_num()
        if both.shape[2] == 1:  # One chance, or one logit, decides between two classes.
            is_chance = ((target >= 0) & (target <= 1)).all()
            both = torch.cat([1 - both, both], 2) if is_chance else torch.cat([-both, both], 2) / 2
        answers, is_chances = both[0].argmax(1, keepdim=True), are_chances(both[1])
        scores = both[1].double()
        logs = scores.clamp_min(1e-30).log() if is_chances else scores.log_softmax(1)
        (first, second), ours = logs.topk(2).values.T, logs.gather(1, answers)[:, 0]
        lost, usual_lead = first.exp() - ours.exp(), (first - second).median()
        clearness = ((first - ours) / (_NEAR_TIE * usual_lead)).nan_to_num(1.0).clamp(max=1)
        changed = float((clearness * (answers[:, 0] != both[1].argmax(1))).mean())
        likely = float(lost.mean() + lost.std(correction=0) / len(lost) ** 0.5)
        return 100 * max(likely, _LEAST_LOSS * changed)


TASK = Classifier()
