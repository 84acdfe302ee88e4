from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Unpack

from torch import Tensor

from misrank._native import core
from misrank._options import CraftingOptions, Models, NamedModels, prepare
from misrank._own_attack import AttackFunction, caption_lists
from misrank._results import Cost


@dataclass(frozen=True)
class Adversarial:
    images: Tensor = field(repr=False)  # whole grey levels, as floats from 0 to 1
    captions: list[str | list[str]] | None  # shaped as they were given
    cost: Cost


class Attack:
    """An attack on tensors, under the same budgets as a run, with no files and no scoring."""

    def __init__(self, attack: str | AttackFunction, model: Models, **options: Unpack[CraftingOptions]) -> None:
        self._models = NamedModels()
        unused = {"data": "tensors", "out": "tensors"}
        prepared = prepare("attack", CraftingOptions, options, self._models, attack=attack, model=model, **unused)
        self._attack = core.TensorAttack(prepared)

    def __call__(self, images: Tensor, captions: Sequence[str | Sequence[str]] | None = None) -> Adversarial:
        """`images` is float [N, 3, height, width] from 0 to 1. `captions` has a text, or several, for each image."""
        if not isinstance(images, Tensor):
            raise core.InputError(f"The images are {type(images).__name__}. Expected a tensor [N, 3, height, width].")
        for adapter in self._models.adapters:
            adapter.refresh()
        attacked, texts, cost = self._attack(images, [] if captions is None else caption_lists(captions))
        if captions is None:
            return Adversarial(attacked, None, Cost(**cost))
        given = [captions] if isinstance(captions, str) else captions
        shaped = [new[0] if isinstance(old, str) else new for old, new in zip(given, texts, strict=False)]
        return Adversarial(attacked, shaped, Cost(**cost))
