"""What the peer's attacks see of their models and data."""

from functools import cached_property
from pathlib import Path

import numpy
import peer_weights
import sentencepiece
import torch
from checkpoints import HUB
from huggingface_hub import hf_hub_download
from peers import compile_in_place
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

Captions = list[list[str]]  # for each image


def read_images(paths: list[Path], side: int = 224) -> Tensor:
    images = [
        numpy.array(Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)) for path in paths
    ]
    return (torch.from_numpy(numpy.stack(images)).permute(0, 3, 1, 2) / 255).contiguous()


def hub_file(model: str, name: str) -> str:
    return str(hf_hub_download(HUB[model], name, local_files_only=True))


def words_of(caption: str) -> list[str]:
    return caption.lower().removesuffix(" .").split()


class Models:
    """Each is loaded when it is first used."""

    def __init__(self, compiled: bool) -> None:
        self.compiled = compiled
        self.loaded: dict[str, nn.Module] = {}
        self.known: dict[str, Tensor] = {}
        self.image_count = self.text_count = 0

    def __getitem__(self, name: str) -> nn.Module:
        if name not in self.loaded:
            model = self.loaded[name] = peer_weights.load(name)
            if self.compiled and name != "bert":
                compile_in_place(model, dynamic=name != "resnet50")
        return self.loaded[name]

    @cached_property
    def pieces(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(hub_file("siglip", "spiece.model"))

    def ids(self, texts: list[str]) -> Tensor:
        rows = self.pieces.encode([" ".join(words_of(text)) for text in texts])
        return torch.tensor([[*row[:63], *[1] * (64 - len(row[:63]))] for row in rows])

    def images(self, pixels: Tensor, name: str = "siglip") -> Tensor:
        self.image_count += len(pixels)
        return functional.normalize(self[name](pixels).float())

    def texts(self, texts: list[str]) -> Tensor:
        fresh = [text for text in dict.fromkeys(texts) if text not in self.known]
        self.text_count += len(fresh)
        for first in range(0, len(fresh), 32):
            rows = functional.normalize(self["siglip text"](self.ids(fresh[first : first + 32])).float())
            self.known.update(zip(fresh[first : first + 32], rows, strict=True))
        return torch.stack([self.known[text] for text in texts])

    def sums(self, captions: Captions) -> Tensor:
        self.texts([text for texts in captions for text in texts])
        return torch.stack([self.texts(texts).sum(0) for texts in captions])
