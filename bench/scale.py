"""How time and memory grow with the data, with the gallery's stored vectors, and with processes.

scale.py [size|vectors|files|processes]...
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from checkpoints import HUB
from harness import PROGRAM, draw_photos, run_program
from PIL import Image
from safetensors.numpy import load_file
from tiny_data import draw_captioned, save_tiny_model


def size(folder: Path) -> None:
    """Every image is attacked, so crafting is linear, and searching is quadratic."""
    model = save_tiny_model(folder / "model", 0)
    for count in (5000, 50_000):
        data, out = draw_captioned(folder / f"{count}", count), folder / f"run {count}"
        options = ["--attack", "pgd", "--steps", 2, "--model", model, "--data", data, "--out", out, "--json"]
        finished = run_program("attack", *options)
        parts = ", ".join(f"{key} {value:.1f}" for key, value in finished.document()["cost"]["seconds"].items())
        print(f"{count} images: {finished.seconds:.1f} s ({parts}), {finished.megabytes:.0f} MB", flush=True)


def vectors(folder: Path) -> None:
    draw_photos(folder / "photos", 200)
    inputs = ["--model", HUB["dinov2"], "--data", folder / "photos"]
    run_program("embed", *inputs, "--out", folder / "own.safetensors")
    own = load_file(folder / "own.safetensors")["images"]
    rows = numpy.lib.format.open_memmap(folder / "all.npy", "w+", own.dtype, (2_000_000, own.shape[1]))
    for first in range(0, len(rows), 100_000):
        rows[first : first + 100_000] = numpy.random.default_rng(first).random((100_000, own.shape[1]), "float32") - 0.5
    rows[: len(own)] = own
    rows.flush()
    for command in (["eval"], ["attack", "--attack", "sink", "--steps", "2", "--out", str(folder / "run")]):
        finished = run_program(*command, *inputs, "--gallery-embeddings", folder / "all.npy")
        print(f"{command[0]}, in {rows.nbytes / 1e9:.1f} GB: {finished.seconds:.1f} s, {finished.megabytes:.0f} MB")


def files(folder: Path) -> None:
    """Every vector has a row in a table and a tiny file of its own, which takes 8 GB of disk."""
    count, model, random = 2_000_000, save_tiny_model(folder / "model", 0), numpy.random.default_rng(0)
    photos = [io.BytesIO() for _ in range(1000)]
    for photo in photos:
        Image.fromarray(random.integers(0, 256, (8, 8, 3), "uint8")).save(photo, "BMP")
    rows = ["image,label,role\n"]
    for number in range(count):
        name = f"images/{number // 10_000}/product_{number:08}.bmp"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(photos[number % len(photos)].getvalue() + str(number).encode())
        rows.append(f"{name},{number // 2},{'query' if number < 400 and number % 2 else 'gallery'}\n")
    (folder / "all.csv").write_text("".join(rows))
    (folder / "own.csv").write_text("".join(rows[: 1 + len(photos)]))
    run_program("embed", "--model", model, "--data", folder / "own.csv", "--out", folder / "own.safetensors")
    numpy.save(
        folder / "all.npy", numpy.tile(load_file(folder / "own.safetensors")["images"], (count // len(photos), 1))
    )
    inputs = ["--model", model, "--data", folder / "all.csv", "--gallery-embeddings", folder / "all.npy"]
    for command in (["eval"], ["attack", "--attack", "sink", "--steps", "2", "--out", str(folder / "run")]):
        finished = run_program(*command, *inputs)
        print(f"{command[0]}, of {count} files: {finished.seconds:.1f} s, {finished.megabytes:.0f} MB", flush=True)


def processes(folder: Path) -> None:
    draw_photos(folder / "gallery", 1024)
    cores = len(os.sched_getaffinity(0))
    options = ["--attack", "pgd", "--model", HUB["resnet50"], "--data", folder / "gallery", "--sample", 128]
    for count, threads in ((1, 1), (1, cores), (cores, 1)):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", "--no-python"]
        command = [*launcher, PROGRAM, "attack", *options, "--threads", threads, "--out", folder / f"{count} {threads}"]
        start = time.perf_counter()
        subprocess.run(
            list(map(str, command)), check=True, capture_output=True, env=os.environ | {"MISRANK_CACHE_MB": "0"}
        )
        print(f"{count} process(es) of {threads} thread(s): {time.perf_counter() - start:.1f} s", flush=True)


def main() -> None:
    for part in (size, vectors, files, processes):
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            with tempfile.TemporaryDirectory() as name:
                os.environ["MISRANK_CACHE"] = f"{name}/cache"
                part(Path(name))


if __name__ == "__main__":
    main()
