"""The real inputs that int8 is fitted to, and those that are set aside to judge it."""

from pocketbench.errors import PocketError
from pocketrank.quantize.stages import Samples

LEAST_SAMPLES, AMPLE_SAMPLES, MOST_SAMPLES = 16, 256, 512


def batch_size(samples: Samples) -> int:
    first = samples[0][0]
    return len(first) if first.ndim else 1


def are_enough(samples: Samples) -> bool:
    return len(samples) >= 2 and len(samples) * batch_size(samples) >= LEAST_SAMPLES


def require_samples(samples: Samples) -> None:
    if are_enough(samples):
        return
    batch = batch_size(samples) if samples else 1
    least = batch * max(2, -(-LEAST_SAMPLES // batch))
    raise PocketError(
        f"int8 is fitted to real inputs and judged on others, so it needs at least {least} "
        f"calibration samples, and is judged better with {max(least, AMPLE_SAMPLES)} or more. Give "
        "them with --calibration (calibration= in Python), or export in fp16, which needs none."
    )


def affordable(samples: Samples, cost: float, budget: float, least: int) -> Samples:
    """As many of the first ones as the budget pays for."""
    return samples[: max(least, int(budget / max(1, cost)))]
