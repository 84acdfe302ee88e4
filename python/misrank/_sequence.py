"""Reads one element of a Python data set."""

import operator
import os
from collections.abc import Mapping
from typing import Any, Protocol

import numpy
import torch
from torch import Tensor

from misrank._native import core

IMAGE_KEYS = ("image", "img")
CAPTION_KEYS = ("caption", "captions")
LABEL_KEYS = ("label", "labels", "fine_label")


class Examples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> object: ...


def pixels_or_path(image: Any) -> Tensor | str:
    if isinstance(image, Tensor):
        return image
    if isinstance(image, str | os.PathLike):
        return str(os.fspath(image))
    if hasattr(image, "getexif"):  # only a user who has Pillow can get here
        from PIL.ImageOps import exif_transpose

        image = exif_transpose(image)
        image = (
            (numpy.array(image) >> 8).astype("uint8")
            if image.mode.startswith("I;16")
            else numpy.array(image.convert("RGB"))
        )
    if not isinstance(image, numpy.ndarray):
        raise TypeError(f"the image is {type(image).__name__}")
    if image.ndim == 3 and image.shape[2] > 4:
        raise TypeError(f"the image is an array of shape {image.shape}, and not [height, width, channels]")
    pixels = torch.from_numpy(numpy.array(image))
    return pixels.permute(2, 0, 1) if pixels.dim() == 3 else pixels


def strings(texts: Any) -> list[str]:
    found = [texts] if isinstance(texts, str) else list(texts)
    if not all(isinstance(text, str) for text in found):
        raise TypeError("a caption is not a string")
    return found


def label_name(label: Any) -> str:
    return label if isinstance(label, str) else str(operator.index(label))


def fields(element: Any) -> tuple[Tensor | str, list[str], str | None, str | None]:
    """The image, the captions, the label, and a text that could be either."""
    if isinstance(element, Mapping):
        image, captions, label = (
            next((element[key] for key in keys if element.get(key) is not None), None)
            for keys in (IMAGE_KEYS, CAPTION_KEYS, LABEL_KEYS)
        )
        if image is None or (captions is None and label is None):
            raise TypeError(f"its keys are {', '.join(map(str, element))}")
        if captions is not None:
            return pixels_or_path(image), strings(captions), None, None
        return pixels_or_path(image), [], label_name(label), None
    if not isinstance(element, tuple | list) or len(element) != 2:
        raise TypeError(f"it is {type(element).__name__}, and not a pair")
    image, about = pixels_or_path(element[0]), element[1]
    if isinstance(about, str):
        return image, [], None, about
    return (
        (image, strings(about), None, None) if isinstance(about, list | tuple) else (image, [], label_name(about), None)
    )


def example(data: Examples, index: int) -> tuple[Tensor | str, list[str], str | None, str | None]:
    element = data[index]  # whatever this raises is the user's own
    try:
        return fields(element)
    except TypeError as error:
        raise core.InputError(
            f"data[{index}]: {error}. Expected (image, label), (image, captions), or a dictionary with an image and a "
            "label or a caption."
        ) from None
