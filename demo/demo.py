"""Attacks a few photos on SigLIP, and shows what SigLIP and SigLIP 2 retrieve before and after, in a report too.

The photos ship with scikit-image, which credits each one; all are in the public domain or free of known copyright. The
captions in annotations.json are model-labelled.
"""

import csv
import json
import subprocess
from pathlib import Path

import skimage

SURROGATE, TARGET = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
ROOT = Path(__file__).resolve().parent.parent
ANNOTATIONS = ROOT / "demo" / "annotations.json"
PHOTOS = Path(skimage.__file__).parent / "data"
PROGRAM, RUN, REPORT = (ROOT / "build" / name for name in ("misrank", "demo", "demo.html"))


def run(*arguments: object) -> None:
    status = subprocess.run([str(word) for word in (PROGRAM, *arguments, "--overwrite")], check=False).returncode
    if status != 0:
        raise SystemExit(status)


def attack() -> None:
    inputs = ["--model", SURROGATE, "--target", TARGET, "--data", ANNOTATIONS, "--images", PHOTOS]
    run("attack", "--attack", "vlp-attack", "--limit", 6, *inputs, "--out", RUN)


def show() -> None:
    # Each photo has one caption, so an item's index is also its caption's.
    items = json.loads(ANNOTATIONS.read_text())
    saved = {entry["index"]: entry for entry in json.loads((RUN / "annotations.json").read_text())}
    with (RUN / "ranks.csv").open(newline="") as file:
        rows = {(row["model"], row["task"], row["condition"], int(row["item"])): row for row in csv.DictReader(file)}

    def first_result(model: str, task: str, condition: str, item: int) -> str:
        row = rows[model, task, condition, item]
        top = int(row["top"])
        entry = saved[top] if condition == "attacked" and top in saved else items[top]
        found = f'"{entry["caption"][0]}"' if task == "image_to_text" else items[top]["image"]
        return found if row["rank"] == "1" else f"{found}  WRONG: the right answer is at rank {row['rank']}"

    print("\nThe first result, before and after. SigLIP was attacked; the attack never saw SigLIP 2.")
    for item, entry in saved.items():
        print(f'\n{items[item]["image"]}, whose caption became "{entry["caption"][0]}"')
        for task, query in (("image_to_text", "photo"), ("text_to_image", "caption")):
            for name, model in (("SigLIP", SURROGATE), ("SigLIP 2", TARGET)):
                before, after = (first_result(model, task, condition, item) for condition in ("clean", "attacked"))
                print(f"  {name + ', by ' + query + ':':22}{before}\n{'-> ':>24}{after}")
    print("\nA dozen unrelated photos are easy to tell apart. In a real gallery, far more queries fall.")
    print("The report shows the photos, and where each model looks.", flush=True)


if __name__ == "__main__":
    attack()
    show()
    run("report", RUN, "--gradcam", "--out", REPORT)
