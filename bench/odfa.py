"""A whole `odfa` run beside the paper's style of code; ranking at Market-1501's size; and `odfa-ms` at 1024 pixels.

    odfa.py [a folder per class]

Without a folder, it draws photos.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import timm
import torch
from footprint import measure
from harness import PROGRAM, draw_photos
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

import misrank

MODEL = "timm/resnet50.a1_in1k"
EPS, STEPS, BATCH = 16, 20, 32  # as in the paper's code


def paper_style(data: Path, out: Path) -> float:
    """fp32, trainable weights, and a full sort for each query. Returns the attacked mAP."""
    network = timm.create_model(f"hf-hub:{MODEL}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network)
    *resize, to_tensor, standardize = timm.data.create_transform(**config).transforms
    photos = datasets.ImageFolder(data, transforms.Compose([*resize, to_tensor]))

    def embed(images: Tensor) -> Tensor:
        return normalize(network(standardize(images)))

    paths: list[Path] = []
    for clean, _ in DataLoader(photos, batch_size=BATCH):
        images, change = clean.clone().requires_grad_(), torch.zeros_like(clean)
        features = embed(images)
        opposite = -features.detach()
        for _ in range(STEPS):
            mse_loss(features, opposite).backward()
            change = (change + images.grad.sign()).clamp(-EPS, EPS)
            images = (clean - change / 255).clamp(0, 1).requires_grad_()
            features = embed(images)
        for image in (255 * images).round().byte():
            paths.append(out / f"{len(paths)}.png")
            transforms.functional.to_pil_image(image).save(paths[-1])

    with torch.no_grad():
        gallery = torch.cat([embed(images) for images, _ in DataLoader(photos, batch_size=BATCH)])
        saved = torch.stack([to_tensor(Image.open(path)) for path in paths])
        queries = torch.cat([embed(images) for images in saved.split(BATCH)])
    labels, precisions = numpy.array(photos.targets), []
    for number, query in enumerate(queries):
        order = numpy.argsort(-(gallery @ query).numpy())
        ranks = numpy.flatnonzero(labels[order[order != number]] == labels[number])
        precisions.append(numpy.mean(numpy.arange(1, len(ranks) + 1) / (ranks + 1)))
    return 100 * float(numpy.mean(precisions))


def whole_run(data: Path, folder: Path) -> None:
    program, _ = measure("attack", "--attack", "odfa", "--model", MODEL, "--data", data, "--out", folder / "program")
    score = json.loads((folder / "program" / "results.json").read_text())["scores"][0]
    start = time.perf_counter()
    theirs = paper_style(data, folder)
    peer, start = time.perf_counter() - start, time.perf_counter()
    misrank.attack(MODEL, data, "odfa", folder / "python")
    python = time.perf_counter() - start
    print(
        f"odfa, {score['queries']} photos: program {program:.1f} s, Python {python:.1f} s, paper's style {peer:.1f} s, "
        f"{peer / program:.1f}x and {peer / python:.1f}x; plain mAP left {score['attacked']['map_plain']:.1f}, "
        f"and {theirs:.1f} by the peer",
        flush=True,
    )


def multi_scale(folder: Path) -> None:
    trunk = nn.Sequential(*list(models.resnet101().children())[:-2])
    torch.save({"state_dict": nn.ModuleDict({"features": trunk}).state_dict()}, folder / "gem.pth")
    (folder / "gem.toml").write_text('family = "cirtorch"\nweights = "gem.pth"\nscales = [1, 0.7071, 0.5]')
    draw_photos(folder / "large", 4, per_class=2, size=(1024, 1024))
    options = ["--attack", "odfa-ms", "--steps", 3, "--model", folder / "gem.toml", "--data", folder / "large"]
    _, megabytes = measure("attack", *options, "--out", folder / "multi")
    cost = json.loads((folder / "multi" / "results.json").read_text())["cost"]
    step = cost["seconds"]["attack"] / cost["image_backward"]
    print(f"odfa-ms, ResNet-101 at 1024 x 1024: peak {megabytes:.0f} MB, under {step:.1f} s a step", flush=True)


def main() -> None:
    os.environ["MISRANK_CACHE_MB"] = "0"
    for times, width in ((1, 512), (1, 2048), (10, 512)):
        subprocess.run([PROGRAM.with_name("bench_ranks"), str(times), str(width)], check=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        multi_scale(folder)
        if len(sys.argv) < 2:
            draw_photos(folder / "photos", 32, per_class=4)
        whole_run(Path(sys.argv[1]) if len(sys.argv) > 1 else folder / "photos", folder)


if __name__ == "__main__":
    main()
