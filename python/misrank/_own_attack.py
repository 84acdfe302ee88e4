"""An attack that is the user's own function."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from misrank._native import core


class CountedModel(Protocol):
    """The attacked model. Everything sent through it is counted in the results' cost, and against `passes`."""

    def encode_image(self, images: Tensor, /) -> Tensor: ...
    def encode_text(self, texts: Sequence[str], /) -> Tensor: ...
    def class_scores(self, images: Tensor, /) -> Tensor: ...
    def clean_embeddings(self) -> Tensor:
        """Of the batch's images. They cost no passes."""


@dataclass(frozen=True)
class Batch:
    images: Tensor  # float [N, 3, height, width] from 0 to 1
    captions: list[list[str]]  # for each image; the lists are empty if the data has labels
    eps: float
    max_words: list[list[int]]  # for each caption
    passes: int | None
    noise: Tensor  # uniform within eps, seeded for each image, so that it does not depend on the batch


AttackFunction = Callable[[CountedModel, Batch], Tensor | tuple[Tensor, Sequence[Sequence[str]]]]


def name_of(function: AttackFunction) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__name__", type(inner).__name__)


def declare(function: AttackFunction) -> Any:
    def call(model: CountedModel, seed: int, *fields: Any) -> tuple[Tensor, list[list[str]] | None]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            result = function(model, Batch(*fields))
        images, captions = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if not isinstance(images, Tensor):
            raise core.InputError(f"The attack gave {type(images).__name__}. Expected images, or (images, captions).")
        return images, None if captions is None else caption_lists(captions)

    return core.OwnAttack(name_of(function), call)


def caption_lists(captions: object) -> list[list[str]]:
    def listed(value: object) -> list[Any]:
        return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Tensor) else [value]

    lists = [listed(texts) for texts in listed(captions)]
    if not all(isinstance(text, str) for texts in lists for text in texts):
        raise core.InputError(
            "The captions must be a string, or a list of strings, for each image. No labels are needed."
        )
    return lists
