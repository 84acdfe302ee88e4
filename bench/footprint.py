"""Times start-up, and shows that peak memory does not grow with the number of images."""

import statistics
import tempfile
from pathlib import Path

from harness import draw_photos, run_program

MODEL = "timm/resnet18.a1_in1k"


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes, with nothing cached."""
    finished = run_program(*arguments, MISRANK_CACHE_MB="0")
    return finished.seconds, finished.megabytes


def main() -> None:
    print(f"--help: {statistics.median(measure('--help')[0] for _ in range(9)):.2f} s")
    print(f"odfa at 2/255 on {MODEL}, from files to scores:")
    for count in (100, 1000, 3000):
        with tempfile.TemporaryDirectory() as name:
            data, run = Path(name) / "data", Path(name) / "run"
            draw_photos(data, count)
            options = ["--attack", "odfa", "--eps", "2/255", "--model", MODEL, "--data", data, "--out", run]
            seconds, megabytes = measure("attack", *options)
        print(f"{count:6} images: {1000 * seconds / count:5.1f} ms each, peak {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
