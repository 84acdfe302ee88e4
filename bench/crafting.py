"""Whole attacks at 8/255, from loading the models to the saved files, beside the same algorithms on the peer."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import peers
import photos
from checkpoints import HUB
from harness import Row, Worker, draw_photos, peak_megabytes, run_program
from peer_attacks import Attacks
from peer_models import Models, read_images
from PIL import Image

Items = list[tuple[Path, list[str]]]

# The attack, the photos in a small and a large job, and the peer's batch.
CASES = [
    ("odfa", (8, 64), 8),
    ("bert-attack", (4, 16), 4),
    ("sga", (1, 4), 2),
    ("vlp-attack", (1, 4), 2),
    ("sadca", (1,), 1),
]


def craft(models: Models, attack: str, items: Items, count: int, batch: int, out: Path) -> None:
    out.mkdir(exist_ok=True)
    method, saved = getattr(Attacks(models, items), attack.replace("-", "_")), []
    for first in range(0, count, batch):
        paths, captions = zip(*items[first : min(first + batch, count)], strict=True)
        clean = read_images(list(paths))
        images, texts = method(clean, list(captions))
        models.known.clear()
        for number, (before, after, own) in enumerate(zip(clean, images, texts, strict=True), first):
            for kind, image in (("clean", before), ("attacked", after)):
                pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
                Image.fromarray(pixels).save(out / f"{kind} {number}.png", compress_level=1)
            saved.append({"image": f"attacked {number}.png", "clean_image": f"clean {number}.png", "caption": own})
    (out / "annotations.json").write_text(json.dumps(saved))


@cache
def allocate_as_misrank_does() -> None:
    peers.keep_freed_memory()


def time_peer(compiled: bool, attack: str, items: Items, count: int, batch: int, out: Path) -> tuple[float, str]:
    """The time that compiling takes is not counted."""
    from torch._dynamo.utils import calculate_time_spent

    allocate_as_misrank_does()
    start, models = time.perf_counter(), Models(compiled)
    craft(models, attack, items, count, batch, out)
    seconds = time.perf_counter() - start - calculate_time_spent()["total_wall_time"]
    return seconds, f"{models.image_count} images and {models.text_count} texts"


def time_python(attack: str, model: str, data: Path, count: int, out: Path) -> float:
    import misrank

    words = {} if attack == "odfa" else {"max_words": 1}
    eps = {} if attack == "bert-attack" else {"eps": peers.EPS}
    start = time.perf_counter()
    misrank.attack(model, data, attack, out, limit=count, overwrite=True, **words, **eps)
    seconds = time.perf_counter() - start
    return seconds - float(json.loads((out / "results.json").read_text())["cost"]["seconds"]["score"])


def measure(attack: str, count: int, batch: int, folder: Path) -> Row:
    if attack == "odfa":
        draw_photos(data := folder / f"{count} photos", count, per_class=4)
        items: Items = [(path, []) for path in sorted(data.glob("*/*"))]
    else:
        data, items = photos.annotate(folder, max(count, 4))
    model, out = HUB["resnet50" if attack == "odfa" else "siglip"], folder / "run"
    options = [
        "--attack",
        attack,
        *["--eps", "8/255"] * (attack != "bert-attack"),
        *["--max-words", 1] * (attack != "odfa"),
    ]
    options += ["--model", model, "--data", data, "--limit", count, "--out", out, "--overwrite", "--json"]
    # The timed runs find nothing cached, so each pays for choosing its precision.
    with tempfile.TemporaryDirectory() as empty:
        finished = run_program("attack", *options, MISRANK_CACHE=empty)
    cost = finished.document()["cost"]
    with Worker(MISRANK_CACHE_MB="0") as python, Worker() as peer:
        ours = [finished.seconds - cost["seconds"]["score"], python(time_python, attack, model, data, count, out)]
        eager, work = peer(time_peer, False, attack, items, count, batch, folder / "peer")
        megabytes = [finished.megabytes, python(peak_megabytes), peer(peak_megabytes)]
        compiled, _ = peer(time_peer, True, attack, items, count, batch, folder / "peer")
    precision = json.loads((out / "run.json").read_text())["settings"]["precision"]
    own_work = f"{cost['image_forward']} images, {cost['text_forward']} texts and {cost['clean_forward']} clean"
    remark = f"{precision}; {cost['seconds']['load']:.1f} s loading; {own_work}, to the peer's {work}"
    return Row(
        f"craft: {attack}, {count} photo(s)", "s", ours, {"eager": eager, "compiled": compiled}, 2, megabytes, remark
    )


def rows(folder: Path, wanted: Callable[[str], bool], rounds: int) -> Iterator[Row]:
    for attack, counts, batch in CASES:
        yield from (measure(attack, count, batch, folder) for count in counts if wanted(f"craft: {attack}, {count} "))
