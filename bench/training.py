"""`train`, from loading to the saved model, beside the same recipe in PyTorch with bf16 and channels-last."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from footprint import measure
from harness import draw_photos
from peers import keep_freed_memory
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import misrank

IMAGES, EPOCHS = 128, 3


def pytorch(name: str, data: Path, out: Path, statistics: str) -> None:
    keep_freed_memory()
    backbone = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).train(statistics == "batch")
    config = timm.data.resolve_model_data_config(backbone)
    *resize, to_tensor, standardize = timm.data.create_transform(**config).transforms
    augment = [transforms.RandomCrop(224, padding=10), transforms.RandomHorizontalFlip()]
    photos = datasets.ImageFolder(data, transforms.Compose([*resize, *augment, to_tensor, standardize]))
    head = [
        nn.Linear(backbone.num_features, 512),
        nn.BatchNorm1d(512),
        nn.Dropout(),
        nn.Linear(512, len(photos.classes)),
    ]
    network = nn.Sequential(backbone, *head).to(memory_format=torch.channels_last)
    sgd = torch.optim.SGD(network.parameters(), 0.001, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)
    for _ in range(EPOCHS):
        for images, labels in DataLoader(photos, batch_size=32, shuffle=True):
            with torch.autocast("cpu", torch.bfloat16):
                loss = nn.functional.cross_entropy(network(images.to(memory_format=torch.channels_last)), labels)
            sgd.zero_grad()
            loss.backward()
            sgd.step()
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, out)


def python(name: str, data: Path, out: Path, statistics: str) -> None:
    misrank.train(name, data, out, epochs=EPOCHS, set={"statistics": statistics}, overwrite=True)


def seconds_of(function: Callable[..., None], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def in_a_new_process(function: Callable[..., None], *arguments: object) -> float:
    """Less its imports. Like the program, it then pays for touching its memory for the first time."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(seconds_of, (function, *arguments))


def compare(name: str, statistics: str, data: Path, folder: Path) -> None:
    options = ["--model", name, "--data", data, "--epochs", EPOCHS, "--set", f"statistics={statistics}"]
    program, megabytes = measure("train", *options, "--out", folder / "program", "--overwrite")
    package = in_a_new_process(python, name, data, folder / "python", statistics)
    peer = in_a_new_process(pytorch, name, data, folder / "peer.safetensors", statistics)
    print(
        f"{name}, {statistics} statistics: program {program:.1f} s (peak {megabytes:.0f} MB), Python {package:.1f} s, "
        f"PyTorch {peer:.1f} s, {peer / program:.2f}x and {peer / package:.2f}x",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        draw_photos(folder / "photos", IMAGES)
        for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
            for statistics in ("stored", "batch"):
                compare(name, statistics, folder / "photos", folder)


if __name__ == "__main__":
    main()
