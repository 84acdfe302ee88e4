"""Times the report of a run of 5000 images with five captions each, scored on two tiny random models."""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import run_program
from tiny_data import draw_captioned, save_tiny_model

import misrank


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = draw_captioned(folder / "data", int(sys.argv[1]) if len(sys.argv) > 1 else 5000, side=256)
        models = ["--model", save_tiny_model(folder / "a", 0), "--target", save_tiny_model(folder / "b", 1)]
        options = ["--attack", "random", "--max-words", 0, "--canvas", "native", "--data", data]
        run_program("attack", *models, *options, "--out", folder / "run", MISRANK_CACHE=f"{name}/cache")
        finished = run_program("report", folder / "run", "--out", folder / "report.html")
        start = time.perf_counter()
        misrank.report(folder / "run", folder / "again.html")
        seconds = time.perf_counter() - start
        images, size = len(json.loads(data.read_text())), (folder / "report.html").stat().st_size / 1e6
    print(f"{images} images: {finished.seconds:.1f} s, or {seconds:.1f} s through Python; a page of {size:.1f} MB")


if __name__ == "__main__":
    main()
