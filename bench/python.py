"""Times the Python package: our own models beside the command line, and wrapped modules beside torchattacks."""

import contextlib
import io
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
import torchattacks
from harness import PROGRAM, draw_photos

import misrank

ROUNDS = 5


def compare(label: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    """Prints the median seconds of each. They take turns, and swap places every round."""
    seconds: tuple[list[float], list[float]] = ([], [])
    for number in range(ROUNDS):
        for side in (number % 2, 1 - number % 2):
            start = time.perf_counter()
            with contextlib.redirect_stderr(io.StringIO()):
                (ours, theirs)[side]()
            seconds[side].append(time.perf_counter() - start)
    mine, other = map(statistics.median, seconds)
    print(f"{label:56}{mine:8.2f}{other:8.2f}{other / mine:8.2f}", flush=True)


def beside_the_command_line(folder: Path) -> None:
    print(f"{'odfa at 8/255, from files to scores; seconds':56}  Python program   ratio")
    for name, count in (("timm/resnet50.a1_in1k", 4), ("timm/resnet50.a1_in1k", 32), ("facebook/dinov2-small", 16)):
        data, out = folder / f"{count} photos", folder / "run"
        draw_photos(data, count, per_class=2)
        words = ["attack", "--attack", "odfa", "--eps", "8/255", "--model", name, "--overwrite"]
        compare(
            f"{name}, {count} images",
            partial(misrank.attack, name, data, "odfa", out, eps=8 / 255, overwrite=True),
            partial(subprocess.run, [PROGRAM, *words, "--data", data, "--out", out], check=True, capture_output=True),
        )


def beside_torchattacks() -> None:
    print(f"\n{'10 PGD steps on one fp32 module; seconds':56} misrank  theirs   ratio")
    for name, count in (("resnet18", 1), ("resnet18", 16), ("vit_tiny_patch16_224", 1), ("vit_tiny_patch16_224", 8)):
        for trainable in (True, False):
            module = timm.create_model(name).eval().requires_grad_(trainable)
            images, labels = torch.rand(count, 3, 224, 224), torch.zeros(count, dtype=torch.long)
            compare(
                f"{name}, {count} images, {'trainable' if trainable else 'frozen'}",
                partial(misrank.Attack("pgd", misrank.Model(module, image_size=224), eps=8 / 255, steps=10), images),
                partial(torchattacks.PGD(module, eps=8 / 255, alpha=2 / 255, steps=10), images, labels),
            )


if __name__ == "__main__":
    os.environ["MISRANK_CACHE_MB"] = "0"
    with tempfile.TemporaryDirectory() as temporary:
        beside_the_command_line(Path(temporary))
    beside_torchattacks()
