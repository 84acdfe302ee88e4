"""Faster input gradients through the user's module, which is itself never changed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from misrank._native import core

SMALLEST_LINEAR = 2**14  # weights; below this, the call costs more than it saves


def is_plain(tensor: object, kind: type) -> bool:
    return type(tensor) is kind and isinstance(tensor, Tensor) and tensor.is_cpu and tensor.dtype == torch.float32


def convolution(weight: Tensor, bias: Tensor | None, geometry: list[Any]) -> Callable[[Tensor], Tensor]:
    """Those that the kernels do not cover still gain from running channels-last."""
    match geometry:
        case [tuple(stride), tuple(padding), (1, 1), 1]:  # no dilation and no groups
            tuned: Callable[[Tensor], Tensor] | None = core.Layer.convolution(weight, bias, stride, padding)
            if tuned is not None:
                return tuned
    weight = weight.contiguous(memory_format=torch.channels_last)
    return lambda batch: torch.conv2d(batch.contiguous(memory_format=torch.channels_last), weight, bias, *geometry)


class FrozenLayers(TorchFunctionMode):
    """Runs fp32 linear layers and convolutions on misrank's kernels, from copies of their weights.

    The arithmetic stays fp32. `clear` must be called whenever the weights may have changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.originals: list[object] = []  # held so that their ids are not given to others
        self.copies: dict[tuple[int, int, str], Callable[[Tensor], Tensor]] = {}

    def clear(self) -> None:
        self.copies.clear()
        self.originals.clear()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (func is not nn.functional.linear and func is not torch.conv2d) or kwargs or len(args) < 3:
            return func(*args, **(kwargs or {}))
        batch, weight, bias, *geometry = args
        usual = (
            is_plain(batch, Tensor)
            and is_plain(weight, nn.Parameter)
            and (bias is None or is_plain(bias, nn.Parameter))
        )
        if not usual or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return func(*args)

        convolves = func is torch.conv2d and batch.dim() == 4
        if not convolves and (
            weight.dim() != 2 or weight.numel() < SMALLEST_LINEAR or batch.shape[-1] != weight.shape[1]
        ):
            return func(*args)
        key = (id(weight), id(bias), repr(geometry))
        if key not in self.copies:
            self.originals += [weight, bias]
            frozen = weight.detach(), None if bias is None else bias.detach()
            self.copies[key] = convolution(*frozen, geometry) if convolves else core.Layer.linear(*frozen)
        return self.copies[key](batch)
