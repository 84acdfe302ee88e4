"""Whole `sga` and `vlp-attack` runs, from files to saved files, beside the same algorithms in the papers' style."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import paper_style
import torch
import transformers as hf
from photos import annotate
from torchvision.transforms.functional import to_pil_image

PROGRAM = Path(__file__).parent.parent / "build" / "misrank"
MODEL = "google/siglip-base-patch16-224"
EPS = 8 / 255


def similarity(surrogate: paper_style.Siglip, images: list[Path], captions: list[list[str]]) -> float:
    """The mean cosine of the saved pairs, which shows that both sides attack as well."""
    with torch.no_grad():
        rows = surrogate.images(torch.cat([surrogate.read(path) for path in images]))
        return float(
            torch.cat([surrogate.texts(texts) @ row for texts, row in zip(captions, rows, strict=True)]).mean()
        )


def compare(name: str, kind: type, count: int, folder: Path) -> None:
    data, items = annotate(folder)
    options = [
        "--attack",
        name,
        "--eps",
        "8/255",
        "--max-words",
        "1",
        "--model",
        MODEL,
        "--data",
        data,
        "--limit",
        count,
    ]
    command = [PROGRAM, "attack", *options, "--out", folder / name, "--json"]
    ours = json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)["cost"][
        "seconds"
    ]
    saved = json.loads((folder / name / "annotations.json").read_text())

    start = time.perf_counter()
    surrogate = paper_style.Siglip(MODEL)
    attack = kind(surrogate)
    loading = time.perf_counter() - start
    images, captions = attack(
        torch.cat([surrogate.read(path) for path, _ in items]), [texts for _, texts in items], EPS, count
    )
    paths = [folder / f"{number}.png" for number in range(count)]
    for image, path in zip(images, paths, strict=True):
        to_pil_image((image * 255).round().byte()).save(path)
    whole = time.perf_counter() - start

    mine = ours["load"] + ours["attack"]
    cosines = [
        similarity(
            surrogate, [folder / name / entry["image"] for entry in saved], [entry["caption"] for entry in saved]
        ),
        similarity(surrogate, paths, captions),
    ]
    print(
        f"{name}, {count} photo(s): misrank {mine:.1f} s, papers' style {whole:.1f} s, {whole / mine:.1f}x; "
        f"without loading {(whole - loading) / ours['attack']:.1f}x; cosine left {cosines[0]:.3f} and {cosines[1]:.3f}",
        flush=True,
    )


def main() -> None:
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as name:
        compare("sga", paper_style.Sga, 4, Path(name))
        compare("vlp-attack", paper_style.VlpAttack, 1, Path(name))


if __name__ == "__main__":
    main()
