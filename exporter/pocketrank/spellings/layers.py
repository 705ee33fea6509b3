"""Less common layers, from the common ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Sizes = Sequence[int]


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Any = 0,
    dilation: Sizes = (1,),
    groups: int = 1,
) -> Any:
    if not isinstance(padding, str):
        return NotImplemented
    margin = dilation[0] * (weight.shape[-1] - 1) if padding == "same" else 0
    x = functional.pad(x, (margin // 2, margin - margin // 2))
    return functional.conv1d(x, weight, bias, stride, 0, dilation, groups)


def transposed_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    output_padding: Sizes = (0, 0),
    groups: int = 1,
    dilation: Sizes = (1, 1),
) -> Tensor:
    """A plain conv with the mirrored kernel, on the input with zeros between its values."""
    axes, margins = weight.ndim - 2, list[int]()
    for axis in range(axes):
        dim, step = axis + 2, stride[axis]
        if step > 1:
            gaps = [0, 0] * (axes - 1 - axis) + [0, step - 1]
            x = functional.pad(x.unsqueeze(dim + 1), gaps).flatten(dim, dim + 1)
        before = dilation[axis] * (weight.shape[dim] - 1) - padding[axis]
        margins = [before, before + output_padding[axis] - step + 1, *margins]
    kernel = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    conv = (functional.conv1d, functional.conv2d)[axes - 1]
    kernel = kernel.flip(list(range(2, weight.ndim)))
    return conv(functional.pad(x, margins), kernel, bias, 1, 0, list(dilation[:axes]), groups)


def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if not divisor_override or ceil_mode:
        return NotImplemented
    mean = functional.avg_pool2d(x, kernel_size, stride or kernel_size, padding)
    return mean * (kernel_size[0] * kernel_size[-1] / divisor_override)


def pad(x: Tensor, margins: Sizes, *rest: Any, **options: Any) -> Any:
    """A negative margin cuts."""
    if min(margins, default=0) >= 0:
        return NotImplemented
    for dim, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True), 1):
        x = x.narrow(-dim, max(0, -before), x.shape[-dim] + min(0, before) + min(0, after))
    return functional.pad(x, [max(0, margin) for margin in margins], *rest, **options)


def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(
        (x.unsqueeze(-1) * y.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias
    )


def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
    return distances


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def both(x: Tensor, dim: Any = None, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:
        found = spread(x, dim, *rest, **options)
        return found, x.mean(dim).reshape(found.shape)

    return both


def fold(
    x: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Tensor:
    """Each patch is added where it came from, as a transposed conv with a one-hot kernel does."""
    geometry = list(zip(output_size, kernel_size, dilation, padding, stride, strict=True))
    spans = [divmod(n + 2 * p - d * (k - 1) - 1, s) for n, k, d, p, s in geometry]
    area = kernel_size[0] * kernel_size[1]
    patches = x.reshape(-1, area, *(count + 1 for count, _ in spans))
    kernel = torch.eye(area, dtype=x.dtype).view(area, 1, *kernel_size)
    rests = [rest for _, rest in spans]
    summed = transposed_conv(patches, kernel, None, stride, padding, rests, 1, dilation)
    return summed.reshape(*x.shape[:-2], x.shape[-2] // area, *output_size)


SPELLINGS: dict[str, Callable[..., Any]] = {
    "conv1d": conv1d,
    "conv_transpose1d": transposed_conv,
    "conv_transpose2d": transposed_conv,
    "avg_pool2d": avg_pool2d,
    "bilinear": bilinear,
    "pad": pad,
    "constant_pad_nd": lambda x, margins, value=0: pad(x, margins, value=value),
    "cdist": cdist,
    "col2im": fold,
    "var_mean": _with_mean(torch.var),
    "std_mean": _with_mean(torch.std),
}
