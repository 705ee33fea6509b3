"""Inputs to check files on: ordinary ones, and the extremes that real data holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from pocketrank.verify.domains import LARGEST_INT32, Domain

# Fewer samples than this could be recognised in their features' means.
_LEAST_CROWD = 16
_UNEVEN = 8


def _between(domain: Domain, like: Tensor, generator: Generator) -> Tensor:
    high = min(int(domain.high) + 1, 2**63 - 1)
    return torch.randint(int(domain.low), high, like.shape, generator=generator).to(like.dtype)


def _one_digit(values: Tensor, unit: Tensor) -> Tensor:
    step = 10 ** unit.abs().clamp_min(1e-30).log10().floor()
    return (values / step).round() * step


def _lookalike(seen: Tensor, generator: Generator) -> Tensor:
    """Noise with the rough mean and spread of `seen`, whose first axis counts samples."""
    seen = seen.nan_to_num(0, 0, 0).double()
    axes = list(range(seen.ndim))
    if len(seen.reshape(len(seen), -1).sum(1).unique()) >= _LEAST_CROWD:
        for kept in reversed(axes[2:]):
            others = [axis for axis in axes if axis != kept]
            sizes = seen.square().mean(others).sqrt()
            if sizes.max() > _UNEVEN * sizes.min():
                axes = others
                break
    spread, mean = torch.std_mean(seen, axes, correction=0, keepdim=True)
    if len(axes) == seen.ndim and spread == 0:
        spread = mean.abs().clamp_min(1)
    noise = torch.randn(seen.shape[1:], generator=generator).clamp(-2, 2)
    drawn = (_one_digit(mean, spread) + _one_digit(spread, spread) * noise)[0]
    return (drawn.abs() if seen.min() >= 0 and seen.max() > 0 else drawn).float()


def _padded(domain: Domain, like: Tensor, on_left: bool) -> Tensor:
    length = like.shape[-1] if like.ndim else 1
    is_real = torch.arange(length) >= max(1, length // 3)
    values = torch.where(is_real if on_left else is_real.flip(0), domain.high, domain.low)
    return values.reshape(like.shape[-1:]).to(like.dtype).expand(like.shape).clone()


def _half_silent(values: Tensor, axis: int) -> Tensor:
    values = values.clone()
    if values.ndim:
        axis = next((n for n in range(values.ndim)[axis:] if values.shape[n] > 1), -1)
        values.narrow(axis, 0, values.shape[axis] // 2).zero_()
    return values


@dataclass(frozen=True)
class InputMaker:
    domains: Sequence[Domain]
    generator: Generator

    def made_up(self, sets: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Safe to ship: of `sets`, it keeps nothing but ranges and rough statistics."""

        def make(domain: Domain, seen: Tensor) -> Tensor:
            if domain.kind == "real":
                return _lookalike(seen, self.generator)
            if domain.kind == "mask":
                commoner = domain.low if (seen == domain.low).float().mean() > 0.5 else domain.high
                is_flag = seen.dtype == torch.bool and seen[0].numel() > 1
                is_mixed = bool((seen != commoner).any())
                if is_flag and is_mixed:
                    return _padded(domain, seen[0], on_left=False)
                return torch.full_like(seen[0], domain.high if is_mixed else commoner)
            if domain.kind == "counts":  # The example's own range may hold one private number.
                high = 2 ** (int(abs(domain.high)).bit_length() - 1) if domain.high else 1
                domain = Domain("counts", min(1, high), 255 if domain.high == 255 else high)
            return _between(domain, seen[0], self.generator)

        return list(map(make, self.domains, map(torch.stack, zip(*sets, strict=True))))

    def fresh(self, example: Sequence[Tensor]) -> list[Tensor]:
        """Other values from the example's own domain."""

        def make(domain: Domain, values: Tensor) -> Tensor:
            if domain.kind in ("ids", "counts"):
                return _between(domain, values, self.generator)
            if not values.numel():
                return values
            picks = torch.randint(values.numel(), values.shape, generator=self.generator)
            resampled = values.reshape(-1)[picks]
            if domain.kind == "mask":
                return resampled
            noise = torch.randn(values.shape, generator=self.generator)
            if values.min() == values.max():
                return values + noise
            return resampled * (1 + 0.1 * noise).clamp(0.5, 1.5)

        return list(map(make, self.domains, example))

    def edges(self, ordinary: Sequence[Tensor]) -> Iterator[tuple[str, list[Tensor]]]:
        """Each changes the inputs of some kinds, and is left out if the model has none."""

        def larger_counts(_: Domain, values: Tensor) -> Tensor:
            most = min(LARGEST_INT32, torch.iinfo(values.dtype).max)
            return (100 * values.long()).clamp(-most * values.is_signed(), most).to(values.dtype)

        def both_ends(domain: Domain, values: Tensor) -> Tensor:
            places = torch.arange(values.numel()).view(values.shape)
            inward = (places // 2).clamp(max=int(domain.high - domain.low))
            ends = torch.where(places % 2 == 0, int(domain.high) - inward, int(domain.low) + inward)
            return ends.to(values.dtype)

        def zeros(_: Domain, values: Tensor) -> Tensor:
            return torch.zeros_like(values)

        changes = [
            ("zeros", {"real": zeros, "ids": zeros, "counts": zeros}),
            ("half-silent inputs", {"real": lambda _, x: _half_silent(x, 0)}),
            ("half-silent inputs", {"real": lambda _, x: _half_silent(x, -1)}),
            ("100 times larger values", {"real": lambda _, x: 100 * x, "counts": larger_counts}),
            ("negated values", {"real": lambda _, x: -10 * x}),
            ("1,000 times smaller values", {"real": lambda _, x: x / 1000}),
            ("masks padded on the left", {"mask": lambda d, x: _padded(d, x, on_left=True)}),
            ("masks padded on the right", {"mask": lambda d, x: _padded(d, x, on_left=False)}),
            ("the first and last ids", {"ids": both_ends}),
        ]
        for kind, change in changes:
            if any(domain.kind in change for domain in self.domains):
                pairs = zip(self.domains, ordinary, strict=True)
                yield kind, [change[d.kind](d, x) if d.kind in change else x for d, x in pairs]
