"""Seeded builders of small adversarially trained models, and of the data on which audit_strength.py audits them.

Such models do not generalise, so all but the copy detection cases search their own training images.
"""

import json
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy
import tokenizers
import torch
import transformers as hf
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

SIDE, IMAGE_COUNT, BATCH_SIZE = 32, 240, 48
TRANSFORMER = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
VISION_TRANSFORMER = {**TRANSFORMER, "image_size": SIDE, "patch_size": 8}
NORMALIZATION = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 3}

# name: model, data, --protocol
CASES = {
    "resnet-classes": ("resnet", "birds", "classes"),
    "resnet-copies": ("resnet", "unseen-birds", "copy-detection"),
    "resnet-classification": ("classifier", "bird-batch", "cifar10"),
    "vit-classes": ("vit", "birds", "classes"),
    "vit-copies-resized": ("vit", "large-photos", "copy-detection"),
    "clip-captions": ("clip", "captions", None),
    "fare-classes": ("fare", "birds", "classes"),
    "fare-copies": ("fare", "unseen-birds", "copy-detection"),
}


def read_images(paths: list[Path], side: int = SIDE) -> Tensor:
    """Central squares, as uint8 [image, channel, side, side]."""
    crops = [ImageOps.fit(Image.open(path).convert("RGB"), (side, side), Image.Resampling.BICUBIC) for path in paths]
    return torch.tensor(numpy.stack(crops)).permute(0, 3, 1, 2).contiguous()


def save_images(images: Tensor, directory: Path, labels: Tensor | None = None) -> None:
    for index, image in enumerate(images):
        path = directory / ("" if labels is None else f"{labels[index]:02}") / f"{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)


def train_adversarially(
    model: torch.nn.Module,
    images: Tensor,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    epoch_count: int,
    eps: float,
) -> None:
    """FGSM training from a random start. `compute_loss` takes normalised pixels and their indices in `images`.

    The budget grows to `eps` 8-bit steps over the first third of the epochs.
    """
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, epoch_count * -(-len(images) // BATCH_SIZE))
    model.train()
    for epoch in range(epoch_count):
        radius = eps * min(1, 3 * epoch / epoch_count)
        for indices in torch.randperm(len(images)).split(BATCH_SIZE):
            clean = images[indices].float()
            delta = torch.empty_like(clean).uniform_(-radius, radius)
            if radius:
                loss = compute_loss((clean + delta.requires_grad_()) / 127.5 - 1, indices)
                delta = (delta.detach() + 1.25 * radius * torch.autograd.grad(loss, delta)[0].sign()).clamp(
                    -radius, radius
                )
            optimizer.zero_grad()
            compute_loss((clean + delta).clamp(0, 255) / 127.5 - 1, indices).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()


def save_classifier(directory: Path, family: str, images: Tensor, labels: Tensor, epoch_count: int, eps: float) -> None:
    class_count = int(labels.max()) + 1
    if family == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**VISION_TRANSFORMER, num_labels=class_count))
        processor = hf.ViTImageProcessor(size={"height": SIDE, "width": SIDE}, **NORMALIZATION)
    else:
        layers = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 1], "layer_type": "basic"}
        model = hf.ResNetForImageClassification(hf.ResNetConfig(**layers, num_labels=class_count))
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": SIDE}, crop_pct=1.0, **NORMALIZATION)
    train_adversarially(model, images, lambda batch, rows: model(batch, labels=labels[rows]).loss, epoch_count, eps)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)


def build_tokenizer(captions: list[str]) -> hf.CLIPTokenizer:
    """Merges frequent words from left to right, because the library's BPE trainer is not deterministic."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    counts = Counter(word for caption in captions for word in caption.lower().split() if word.isalpha())
    merges = dict.fromkeys(
        (word[:end], word[end] + "</w>" * (end == len(word) - 1))
        for word, _ in counts.most_common(500)
        for end in range(1, len(word))
    )
    pieces = [*alphabet, *(letter + "</w>" for letter in alphabet), *map("".join, merges)]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, "<|startoftext|>", "<|endoftext|>"])}
    return hf.CLIPTokenizer(vocab=vocabulary, merges=list(merges), model_max_length=32)


def save_clip(directory: Path, images: Tensor, captions: list[list[str]]) -> None:
    """Every image must have the same number of captions."""
    texts = [text for group in captions for text in group]
    tokenizer = build_tokenizer(texts)
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").input_ids.unflatten(
        0, (len(images), -1)
    )
    text_config = TRANSFORMER | {"num_hidden_layers": 1, "vocab_size": len(tokenizer), "max_position_embeddings": 32}
    text_config |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    model = hf.CLIPModel(hf.CLIPConfig(text_config=text_config, vision_config=VISION_TRANSFORMER, projection_dim=32))

    def compute_loss(pixels: Tensor, indices: Tensor) -> Tensor:
        sampled = tokens[indices, torch.randint(tokens.shape[1], indices.shape)]
        logits, diagonal = model(input_ids=sampled, pixel_values=pixels).logits_per_image, torch.arange(len(indices))
        return functional.cross_entropy(logits, diagonal) + functional.cross_entropy(logits.T, diagonal)

    train_adversarially(model, images, compute_loss, epoch_count=120, eps=4)
    processor = hf.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=SIDE, **NORMALIZATION)
    for part in (model, processor, tokenizer):
        part.save_pretrained(directory)


@dataclass
class Builder:
    """Writes models and data into `work_directory`, from a `data_directory` with cub/ and flickr8k-test/."""

    data_directory: Path
    work_directory: Path
    seed: int
    program: Path

    def build(self, name: str) -> Path:
        """Returns the directory of a model or data set of CASES, which is built unless it exists."""
        directory = self.work_directory / name
        if not directory.exists():
            partial = directory.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            torch.manual_seed(self.seed)
            self.write_files(name, partial)
            partial.rename(directory)
        return directory

    def read_birds(self, unseen: bool = False) -> tuple[Tensor, Tensor]:
        """Images and labels of 20 classes of 12. With `unseen`, they are 20 other classes."""
        classes = sorted((self.data_directory / "cub" / "images").iterdir())
        chosen = numpy.random.default_rng(self.seed).permutation(len(classes))[20 * unseen :][:20]
        paths = [path for index in chosen for path in sorted(classes[index].glob("*.jpg"))[:12]]
        if len(paths) != IMAGE_COUNT:
            raise ValueError(f"{self.data_directory}/cub gave {len(paths)} images; expected {IMAGE_COUNT}.")
        return read_images(paths), torch.arange(IMAGE_COUNT) // 12

    def read_photos(self, side: int = SIDE) -> tuple[Tensor, list[list[str]]]:
        directory = self.data_directory / "flickr8k-test"
        items = json.loads((directory / "annotations.json").read_text())
        items = [items[index] for index in numpy.random.default_rng(self.seed).permutation(len(items))[:IMAGE_COUNT]]
        return read_images([directory / item["image"] for item in items], side), [item["caption"] for item in items]

    def write_files(self, name: str, directory: Path) -> None:
        match name:
            case "birds":
                images, labels = self.read_birds()
                save_images(images, directory, labels)
            case "unseen-birds":
                save_images(self.read_birds(unseen=True)[0], directory)
            case "bird-batch":  # CIFAR-10's binary format, with two species in each class
                images, labels = self.read_birds()
                records = torch.cat([(labels % 10).byte()[:, None], images.flatten(1)], 1)
                (directory / "test_batch.bin").write_bytes(records.numpy().tobytes())
            case "large-photos":
                save_images(self.read_photos(side=52)[0], directory)
            case "captions":
                images, captions = self.read_photos()
                save_images(images, directory)
                items = [{"image": f"{index:03}.png", "caption": group} for index, group in enumerate(captions)]
                (directory / "annotations.json").write_text(json.dumps(items))
            case "resnet" | "vit":
                save_classifier(directory, name, *self.read_birds(), epoch_count=180 if name == "vit" else 80, eps=4)
            case "classifier":
                images, labels = self.read_birds()
                save_classifier(directory, "resnet", images, labels % 10, epoch_count=60, eps=4)
            case "clip":
                save_clip(directory, *self.read_photos())
            case "undefended":
                save_classifier(directory, "resnet", *self.read_birds(), epoch_count=30, eps=0)
            case "fare":
                paths = [f"--model={self.build('undefended')}", f"--data={self.build('birds')}", f"--out={directory}"]
                recipe = "--adversarial fare --eps 3/255 --epochs 30 --set rate=2e-3 --set pad=0 --threads 1"
                subprocess.run([self.program, "train", *paths, *recipe.split(), f"--seed={self.seed}"], check=True)
            case _:
                raise ValueError(f"name {name!r} is not a model or a data set of CASES.")
