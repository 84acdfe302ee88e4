"""The mAP that attacks leave in int8 and in fp32, on the same queries.

    strength.py DATA FOLDER [MODEL...]

DATA is a folder per class. FOLDER keeps the runs, so the command continues where it stopped.
"""

import sys
from pathlib import Path

from checkpoints import HUB, locate
from harness import run_program

# Each model's target for transfer, and its number of queries.
MODELS = {
    "resnet50": ("resnet18", 200),
    "densenet121": ("resnet18", 150),
    "vgg16": ("resnet18", 80),
    "dinov2": ("resnet18", 150),
    "vit": ("dinov2", 80),
    "siglip": ("dinov2", 80),
}
TESTS = {
    "white1": ["--attack", "odfa", "--eps", "1/255", "--steps", "10"],
    "white4": ["--attack", "odfa", "--eps", "4/255"],
    "transfer4": ["--attack", "mi-fgsm", "--eps", "4/255", "--steps", "5"],
}


def main() -> None:
    data, folder, *names = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    print("mAP left in int8 / in fp32 (their ratio)")
    print(
        "| model | queries | white-box, 1/255 | white-box, 4/255 | transferred, 4/255 | that, white-box |\n"
        + "|---" * 6
        + "|"
    )
    for name in names or MODELS:
        target, queries = MODELS[name]
        cells = []
        for test, attack in TESTS.items():
            options = [*attack, "--model", locate(name, Path(folder)), "--data", data, "--sample", queries, "--json"]
            options += ["--target", HUB[target]] * test.startswith("transfer")
            runs = {precision: Path(folder) / f"{name}-{test}-{precision}" for precision in ("int8", "fp32")}
            scores = [
                run_program("attack", *options, "--precision", precision, "--out", out).document()["scores"]
                for precision, out in runs.items()
            ]
            for pair in reversed(list(zip(*scores, strict=True))):  # any target, and then the surrogate
                fast, exact = (score["attacked"]["map"] for score in pair)
                cells.append(f"{fast:.1f} / {exact:.1f} ({fast / exact:.2f})")
        print(f"| {name} | {queries} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
