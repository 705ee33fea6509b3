"""How much top-1 accuracy a changed classifier is likely to lose. No labels are involved."""

from torch import Tensor

# An unsure model would seem to lose nothing, so a changed answer counts this much in any case.
_LEAST_LOSS = 0.2
# It counts less only if the two answers were nearly tied: within this share of the usual lead.
_NEAR_TIE = 0.1


def are_chances(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 0.05)


def estimated_drop(scores: Tensor, dense_scores: Tensor) -> float:
    """Points of top-1, plus one standard error.

    A changed answer loses the difference between the chances that the dense model gives its own
    answer and the new one.
    """
    chances = dense_scores if are_chances(dense_scores) else dense_scores.softmax(1)
    answers = scores.argmax(1)
    lost = chances.amax(1) - chances.gather(1, answers[:, None])[:, 0]
    logs = chances.double().clamp_min(1e-30).log() if are_chances(dense_scores) else dense_scores
    first, second = logs.topk(min(2, logs.shape[1])).values[:, [0, -1]].T
    leads = first - logs.gather(1, answers[:, None])[:, 0]
    clearness = (leads / (_NEAR_TIE * (first - second).median())).nan_to_num(1.0).clamp(max=1)
    changed = float((clearness * (answers != dense_scores.argmax(1))).mean())
    likely = float(lost.mean() + lost.std(correction=0) / len(lost) ** 0.5)
    return 100 * max(likely, _LEAST_LOSS * changed)
