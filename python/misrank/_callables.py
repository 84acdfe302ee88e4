"""Turns the user's callables into functions from tensors to tensors."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from misrank._frozen import FrozenLayers
from misrank._native import core

# Where a dictionary or a transformers output keeps what each function should give, in order of preference.
EMBEDDINGS = ("embedding", "embeddings", "features", "pooler_output")
FIELDS = {
    "encode_image": ("image_embeds", *EMBEDDINGS, "logits"),
    "encode_text": ("text_embeds", "sentence_embedding", *EMBEDDINGS),
    "class_scores": ("logits",),
}


def module_of(function: object) -> nn.Module | None:
    """The module that `function` is, or is a method of."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


def only_tensor(output: object, role: str, name: str) -> Tensor:
    if isinstance(output, Mapping):
        output = next((output[field] for field in FIELDS[role] if output.get(field) is not None), output)
    elif isinstance(output, tuple | list) and output:
        # The first that is a row for each item, since transformers puts its token states first.
        rows = (part for part in output if isinstance(part, Tensor) and part.dim() > 1)
        output = next((part for part in rows if part.shape[2:].numel() == 1), output[0])
    if not isinstance(output, Tensor):
        raise core.InputError(
            f"{name}: {role} gave {type(output).__name__}. Expected a tensor, a tuple that holds one, or an output "
            f"with one of {', '.join(FIELDS[role])}. Pick or pool the embedding in a lambda."
        )
    return output


def refusing_training_mode(name: str) -> Any:
    """A context that checks this thread's modules just before they run, so batch norm's statistics are safe."""
    thread = threading.get_ident()

    def check(module: nn.Module, _: object) -> None:
        # An exported graph has no mode, and a transform such as Normalize is the same in both.
        if module.training and threading.get_ident() == thread and not isinstance(module, torch.fx.GraphModule):
            learns = next(module.parameters(), None) is not None or hasattr(module, "running_mean")
            if learns:
                raise core.InputError(
                    f"{name}: {type(module).__name__} is in training mode. Call .eval() on the model."
                )

    return nn.modules.module.register_module_forward_pre_hook(check)


class Adapter:
    """Calls one of the user's functions, on its own device and in its own type."""

    def __init__(self, function: Callable[[Any], object], role: str, name: str) -> None:
        if not callable(function):
            raise core.InputError(f"{name}: {role} is {type(function).__name__}. Expected a module or a function.")
        self.function, self.role, self.name = function, role, name

    def __call__(self, batch: Tensor | list[str]) -> Tensor:
        with refusing_training_mode(self.name):
            return self.run(batch)

    def run(self, batch: Tensor | list[str]) -> Tensor:
        module = module_of(self.function)
        weight = None if module is None else next(module.parameters(), None)
        if isinstance(batch, Tensor) and weight is not None and weight.is_floating_point():
            batch = batch.to(weight.device, weight.dtype)
        return only_tensor(self.function(batch), self.role, self.name)


class WorkingAdapter:
    """For a whole attack or evaluation. Only gradients go through frozen layers; scores are the model's own."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.frozen = FrozenLayers()
        self.checked = False
        self.freezes: bool | None = None

    def refresh(self) -> None:
        """The model may have been trained since the last call."""
        self.checked = False
        self.frozen.clear()

    def __call__(self, batch: Tensor | list[str]) -> Tensor:
        with contextlib.nullcontext() if self.checked else refusing_training_mode(self.adapter.name):
            if isinstance(batch, Tensor) and batch.requires_grad and torch.is_grad_enabled() and self.can_freeze(batch):
                with self.frozen:
                    output = self.adapter.run(batch)
            else:
                output = self.adapter.run(batch)
        self.checked = True
        return output

    def can_freeze(self, batch: Tensor) -> bool:
        """Some models cannot, as with `view` after a convolution. The model's own errors will come again."""
        if self.freezes is None:
            self.freezes = False
            image = batch[:1].detach().requires_grad_()
            with contextlib.suppress(RuntimeError):
                with self.frozen:
                    output = self.adapter.run(image)
                torch.autograd.grad(output.sum(), image)
                self.freezes = bool(self.frozen.copies)
        return self.freezes
